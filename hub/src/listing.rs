//! What a repository holds at one commit.

use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    cache::{is_commit, is_hex},
    client::{Client, Subject, escape},
    error::Error,
    outage::header,
    retry::Retries,
    spec::is_contained,
};

const MAX_PAGE_BYTES: u64 = 16 << 20;
/// The hub lists a thousand files a page.
const MAX_PAGES: usize = 50;

pub(crate) struct Listing {
    pub commit: String,
    entries: Vec<Entry>,
}

/// A file whose path and digest are safe to use as names in the cache.
pub(crate) struct RemoteFile<'a> {
    pub commit: &'a str,
    pub path: &'a str,
    pub size: u64,
    /// The SHA-256 of a Git LFS file, or else the Git object id.
    pub digest: &'a str,
    pub is_lfs: bool,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct Entry {
    r#type: String,
    path: String,
    #[serde(default)]
    size: u64,
    #[serde(default)]
    oid: String,
    lfs: Option<LfsInfo>,
}

#[derive(Deserialize)]
struct LfsInfo {
    oid: String,
}

impl Listing {
    pub(crate) fn fetch(client: &Client) -> Result<Self, Error> {
        let api = format!("/api/models/{}", client.spec.repo());
        let revision = format!("{api}/revision/{}", escape(client.spec.revision()));
        let (Revision { sha: commit }, _) = page(client, Subject::Revision, &revision)?;
        if !is_commit(&commit) {
            return Err(client.bad_answer(format!("{commit:?} is not a commit")));
        }

        let mut entries = Vec::new();
        let mut query = "recursive=true".to_owned();
        for _ in 0..MAX_PAGES {
            let subject = Subject::FileList { commit: &commit };
            let path = format!("{api}/tree/{commit}?{query}");
            let (listed, next) = page::<Vec<Entry>>(client, subject, &path)?;
            entries.extend(listed.into_iter().filter(|entry| entry.r#type == "file"));
            match next {
                Some(next) => query = next,
                None => return Ok(Self { commit, entries }),
            }
        }
        Err(client.bad_answer(format!("it lists over {MAX_PAGES} pages of files")))
    }

    pub(crate) fn paths(&self) -> Vec<String> {
        self.entries.iter().map(|e| e.path.clone()).collect()
    }

    pub(crate) fn file(&self, client: &Client, path: &str) -> Result<RemoteFile<'_>, Error> {
        let Some(entry) = self.entries.iter().find(|entry| entry.path == path) else {
            let repo = client.spec.repo();
            return Err(Error::NoSuchModel(format!("{repo} lacks {path:?}")));
        };
        let (digest, digits) = match &entry.lfs {
            Some(large) => (&large.oid, 64),
            None => (&entry.oid, 40),
        };
        // The hub masks a gated repository's digests.
        if digest.starts_with('*') {
            return Err(client.gated());
        }
        if !is_contained(path) || !is_hex(digest, digits) {
            let reason = format!("the file {path:?} has an unsafe name or digest");
            return Err(client.bad_answer(reason));
        }
        Ok(RemoteFile {
            commit: &self.commit,
            path: &entry.path,
            size: entry.size,
            digest,
            is_lfs: entry.lfs.is_some(),
        })
    }
}

/// The JSON at `path`, and the query of the page after it.
fn page<T: DeserializeOwned>(
    client: &Client,
    subject: Subject,
    path: &str,
) -> Result<(T, Option<String>), Error> {
    let receive = || {
        let response = client.get(subject, path, 0)?;
        let next = header(&response, "link").and_then(next_query);
        let body = response.into_body().into_with_config();
        let bytes = body.limit(MAX_PAGE_BYTES).read_to_vec();
        Ok((
            bytes.map_err(|cause| client.unreachable(cause.into()))?,
            next,
        ))
    };
    let mut retries = Retries::default();
    let (bytes, next) = loop {
        match receive() {
            Ok(page) => break page,
            Err(error) => retries.wait(client, error)?,
        }
    };
    let json = serde_json::from_slice(&bytes)
        .map_err(|error| client.bad_answer(format!("it is not the hub's JSON: {error}")))?;
    Ok((json, next))
}

/// The query of a `Link` header's next page. Its host is dropped, because mirrors leave the hub's
/// own host in it.
fn next_query(links: &str) -> Option<String> {
    let link = links
        .split(',')
        .find(|link| link.contains("rel=\"next\""))?;
    Some(link.split_once('?')?.1.split_once('>')?.0.into())
}
