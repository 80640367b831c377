//! Load generation, scoring and cost reports for OpenAI-compatible servers.
//!
//! [`run`] sends a [`Dataset`] to a [`Target`] by a [`Plan`] and gives [`Results`], several of
//! which make a [`Comparison`].

mod client;
mod compare;
mod dataset;
mod error;
mod output;
mod rates;
#[doc(hidden)]
pub mod report;
mod results;
mod run;
mod score;
mod table;
mod units;

pub use client::Target;
pub use compare::{Comparison, Question, Stated};
pub use dataset::{Dataset, DatasetBuilder, DatasetOptions, Endpoint, Format, FreshCache, Lengths};
#[doc(hidden)]
pub use dataset::{Entry, read_entries};
pub use error::Error;
pub use output::Output;
pub use rates::{Rates, parse_dollars, parse_rate, parse_share};
pub use results::Results;
pub use run::{Arrivals, Plan, Prices, Progress, Shape, run};
