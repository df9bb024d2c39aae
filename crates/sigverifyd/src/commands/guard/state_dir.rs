//! The guard's folder. Its files tell the next guard what one that was killed had set.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, ensure};

use super::args::Route;

pub(crate) struct StateDir {
    folder: PathBuf,
    _lock: File,
}

impl StateDir {
    /// Makes the folder if need be, and keeps a second guard out of it.
    pub(crate) fn lock(folder: &Path) -> anyhow::Result<Self> {
        // The validator would resolve a relative path from its own folder.
        let folder = path::absolute(folder).context("--state-dir")?;
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(&folder);
        let lock = made
            .and_then(|()| File::open(&folder))
            .with_context(|| format!("cannot use --state-dir {folder:?}"))?;
        let metadata = lock.metadata()?;
        ensure!(
            metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0,
            "another user can write to --state-dir {folder:?}, and could give anyone stake; \
             choose a folder that only the guard can write to"
        );
        ensure!(
            lock.try_lock().is_ok(),
            "another guard is using --state-dir {folder:?}"
        );
        Ok(Self {
            folder,
            _lock: lock,
        })
    }

    /// The file that the validator loads. It exists only while the validator may have
    /// overrides that a guard gave it.
    pub(crate) fn overrides_file(&self) -> PathBuf {
        self.folder.join("overrides.yml")
    }

    pub(crate) fn forget_overrides(&self) {
        // An error is ignored, since usually there is no such file.
        let _ = fs::remove_file(self.overrides_file());
    }

    /// The routes of an earlier guard that did not undo its work.
    pub(crate) fn routes(&self) -> Option<Vec<Route>> {
        let routes: Vec<Route> =
            serde_json::from_slice(&fs::read(self.routes_file()).ok()?).ok()?;
        (!routes.is_empty()).then_some(routes)
    }

    pub(crate) fn save_routes(&self, routes: &[Route]) -> anyhow::Result<()> {
        let file = self.routes_file();
        fs::write(&file, serde_json::to_vec(routes)?)
            .with_context(|| format!("cannot write {file:?}"))
    }

    pub(crate) fn forget_routes(&self) {
        // If the file stays, a later guard only undoes what is undone already.
        let _ = fs::remove_file(self.routes_file());
    }

    fn routes_file(&self) -> PathBuf {
        self.folder.join("routes.json")
    }
}
