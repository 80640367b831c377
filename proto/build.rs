//! Generates the gRPC code from the .proto files.

use std::{env, error::Error, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    tonic_prost_build::configure()
        .file_descriptor_set_path(out.join("descriptors.bin"))
        // protoc 3.12, which older distributions ship, needs this for `optional`.
        .protoc_arg("--experimental_allow_proto3_optional")
        .compile_protos(&["drover/v1/worker.proto"], &["."])?;
    Ok(())
}
