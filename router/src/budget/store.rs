//! Where a day's reservations add up: in etcd for a fleet, and otherwise in a file.

use std::{
    error::Error,
    fs::{self, File, OpenOptions},
    io::{self, Write},
    path::Path,
};

use drover_proto::etcd::{Connector, Settings, within_limit};
use etcd_client::{Client, Compare, CompareOp, PutOptions, Txn, TxnOp};
use serde::{Deserialize, Serialize};

use super::allowance::slice;

const VERSION: u64 = 1;
/// Each day has a key of its own, so a router with a wrong clock cannot disturb the others.
const KEY_LIFE_SECONDS: i64 = 3 * 24 * 60 * 60;
/// How often a compare-and-swap is tried. It fails only when another router has just reserved.
const MOST_RACES: usize = 32;
const MOST_MEMBERS_TRIED: usize = 3;

/// The dollars granted, or `None` if the cap has no room for what was lacking.
pub(crate) type Grant = Result<Option<f64>, Box<dyn Error + Send + Sync>>;

#[derive(Clone, Copy)]
pub(crate) struct Reservation {
    pub day: u64,
    pub lacking_usd: f64,
    pub cap_usd: f64,
}

#[derive(Serialize, Deserialize)]
struct StoredTotal {
    version: u64,
    day: u64,
    reserved_usd: f64,
}

impl Reservation {
    /// Applies this reservation to the stored record. Returns the dollars granted and the new
    /// record, or `None` if the cap is reached.
    fn apply(self, stored: Option<&[u8]>) -> io::Result<Option<(f64, Vec<u8>)>> {
        let mut record = StoredTotal {
            version: VERSION,
            day: self.day,
            reserved_usd: 0.0,
        };
        if let Some(stored) = stored {
            let stored = serde_json::from_slice(stored).ok();
            let stored: StoredTotal = stored
                .filter(|it: &StoredTotal| it.version == VERSION && it.reserved_usd >= 0.0)
                .ok_or_else(|| io::Error::other("it is no spending record of version 1"))?;
            // A clock that is set back a little over midnight must not open yesterday's cap again.
            if (self.day..=self.day + 1).contains(&stored.day) {
                record = stored;
            }
        }
        let Some(granted) = slice(self.lacking_usd, record.reserved_usd, self.cap_usd) else {
            return Ok(None);
        };
        record.reserved_usd += granted;
        Ok(Some((granted, serde_json::to_vec(&record)?)))
    }
}

pub(crate) struct Etcd {
    settings: Settings,
    connector: Option<Connector>,
    client: Option<Client>,
}

impl Etcd {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings,
            connector: None,
            client: None,
        }
    }

    pub(crate) async fn reserve(&mut self, wanted: Reservation) -> Grant {
        // A kept client may fail where a new one works, as when etcd has begun to ask for a login.
        let members = self.settings.endpoints.len().min(MOST_MEMBERS_TRIED);
        for _ in 1..members + usize::from(self.client.is_some()) {
            if let Ok(grant) = self.ask_one_member(wanted).await {
                return Ok(grant);
            }
        }
        self.ask_one_member(wanted).await
    }

    /// Makes the reservation through one etcd member. The connection is kept for reuse only if the
    /// member answers.
    async fn ask_one_member(&mut self, wanted: Reservation) -> Grant {
        let mut client = match (self.client.take(), &mut self.connector) {
            (Some(client), _) => client,
            (None, Some(connector)) => connector.connect().await?,
            (None, none) => {
                none.insert(Connector::new(&self.settings)?)
                    .connect()
                    .await?
            }
        };
        let prefix = self.settings.prefix.trim_end_matches('/');
        let key = format!("{prefix}/spending/{}", wanted.day);
        let grant = compare_and_swap(&mut client, &key, wanted).await;
        let grant = grant.map_err(|error| format!("the etcd key {key}: {error}"))?;
        self.client = Some(client);
        Ok(grant)
    }
}

async fn compare_and_swap(client: &mut Client, key: &str, wanted: Reservation) -> Grant {
    for _ in 0..MOST_RACES {
        let stored = within_limit(client.get(key, None)).await?.take_kvs().pop();
        let Some((granted, record)) = wanted.apply(stored.as_ref().map(|kv| kv.value()))? else {
            return Ok(None);
        };
        let (revision, lease) = match &stored {
            Some(kv) => (kv.mod_revision(), kv.lease()),
            None => {
                let lease = within_limit(client.lease_grant(KEY_LIFE_SECONDS, None)).await?;
                (0, lease.id())
            }
        };
        let put = TxnOp::put(key, record, Some(PutOptions::new().with_lease(lease)));
        let swap = Txn::new()
            .when([Compare::mod_revision(key, CompareOp::Equal, revision)])
            .and_then([put]);
        if within_limit(client.txn(swap)).await?.succeeded() {
            return Ok(Some(granted));
        }
    }
    Err("other routers kept changing it".into())
}

/// Makes the reservation in a file, which several processes may share. The file is replaced
/// atomically, so a crash cannot damage it.
pub(crate) fn reserve_in_file(path: &Path, wanted: Reservation) -> Grant {
    let reserve = || -> io::Result<_> {
        let mut options = OpenOptions::new();
        let lock = (options.create(true).append(true)).open(path.with_added_extension("lock"))?;
        lock.lock()?;
        let stored = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(read?),
        };
        let Some((granted, record)) = wanted.apply(stored.as_deref())? else {
            return Ok(None);
        };
        let temporary = path.with_added_extension("new");
        let mut file = File::create(&temporary)?;
        file.write_all(&record)?;
        file.sync_all()?;
        fs::rename(temporary, path)?;
        Ok(Some(granted))
    };
    reserve().map_err(|error| format!("{}: {error}", path.display()).into())
}

#[test]
fn a_file_holds_the_cap_for_a_day_and_a_damaged_one_grants_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("spending.json");
    let ask = |day| {
        let (lacking_usd, cap_usd) = (59.0, 100.0);
        reserve_in_file(
            &path,
            Reservation {
                day,
                lacking_usd,
                cap_usd,
            },
        )
    };
    assert_eq!(ask(7).unwrap(), Some(60.0));
    let stored = r#"{"version":1,"day":7,"reserved_usd":60.0}"#;
    assert_eq!(fs::read_to_string(&path).unwrap(), stored);
    assert_eq!((ask(7).unwrap(), ask(6).unwrap()), (None, None));
    assert_eq!(ask(8).unwrap(), Some(60.0));
    fs::write(&path, "").unwrap();
    assert!(ask(9).unwrap_err().to_string().contains("spending.json"));
}
