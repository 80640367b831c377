//! Lists the models in the cache, each under a name that resolves to it.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::{
    cache::{self, Cache},
    repository::Repository,
    select,
    settings::Settings,
    spec::RepoSpec,
};

/// A model in the cache.
pub struct CachedModel {
    /// The shortest name that the cache resolves to this file. There is none for a very odd file
    /// name, or for a file that an earlier quantizer made.
    pub spec: Option<RepoSpec>,
    /// The GGUF file, or the first part of a split one.
    pub path: PathBuf,
    /// The size of all its parts together.
    pub bytes: u64,
    /// When its newest part was written.
    pub modified: SystemTime,
}

impl CachedModel {
    /// Its name for `-m`: the spec, or the path if it has none.
    pub fn name(&self) -> String {
        let path = || self.path.display().to_string();
        self.spec.as_ref().map_or_else(path, RepoSpec::to_string)
    }
}

pub(crate) fn list(settings: &Settings) -> Vec<CachedModel> {
    let repositories = cache::repositories(&settings.cache);
    let mut models: Vec<_> = repositories
        .flat_map(|repo| list_repository(&repo, settings))
        .collect();
    models.sort_by_cached_key(|model| model.name().to_lowercase());
    models
}

fn list_repository(repo: &RepoSpec, settings: &Settings) -> Vec<CachedModel> {
    let (cache, mut models) = (Cache::new(&settings.cache, repo), Vec::new());
    let named = cache.revisions();
    for commit in cache.commits() {
        let refs = named.iter().chain([&commit]);
        let revisions: Vec<_> = [String::new()]
            .into_iter()
            .chain(refs.map(|revision| format!("@{revision}")))
            .collect();
        for (folder, files) in cache.model_folders(&commit) {
            for model in select::models(&files) {
                let names = revisions.iter().flat_map(|revision| {
                    (model.tags()).map(|tag| format!("{}{revision}:{tag}", repo.repo()))
                });
                let path = folder.join(model.path);
                let leads_here = |spec: &RepoSpec| {
                    Repository::new(spec, settings).cached(None).as_ref() == Some(&path)
                };
                let spec = names.filter_map(|name| name.parse().ok()).find(leads_here);
                models.extend(
                    measure(&folder, model).map(|(bytes, modified)| CachedModel {
                        spec,
                        path,
                        bytes,
                        modified,
                    }),
                );
            }
        }
    }
    // Commits share the files that did not change between them.
    models.sort_by_cached_key(|model| model.name().len());
    let mut seen = HashSet::new();
    models.retain(|model| seen.insert(model.path.canonicalize().unwrap_or(model.path.clone())));
    models
}

/// A model's size and last change, or `None` if one of its parts is missing.
fn measure(folder: &Path, model: select::GgufModel) -> Option<(u64, SystemTime)> {
    let add = |(bytes, modified): (u64, SystemTime), part: &String| {
        let part = folder.join(part).metadata().ok()?;
        Some((bytes + part.len(), modified.max(part.modified().ok()?)))
    };
    (model.paths().iter()).try_fold((0, SystemTime::UNIX_EPOCH), add)
}
