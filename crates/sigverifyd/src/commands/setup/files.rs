//! Writing the files without losing what is there.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use tempfile::NamedTempFile;

pub(crate) struct NewFile {
    pub path: PathBuf,
    pub text: String,
    /// Whether an existing file's text has settings, which replacing it would take out of use.
    pub has_settings: fn(&str) -> bool,
    /// Whether only its owner and the service may read it.
    pub is_secret: bool,
}

/// The account of the systemd unit, which the package makes.
const SERVICE_ACCOUNT: &str = "sigverifyd";

/// Writes none of the files if one has settings, unless `replace`. Returns a line about each.
pub(crate) fn write(files: &[NewFile], replace: bool) -> anyhow::Result<String> {
    let (mut report, mut changed) = (String::new(), Vec::new());
    for file in files {
        let path = &file.path;
        if path.symlink_metadata().is_ok() {
            let old = sigverify_files::read_text(path)
                .with_context(|| format!("cannot read the existing {path:?}"))?;
            let is_exposed = |old: fs::Metadata| file.is_secret && old.mode() & 0o004 != 0;
            if old == file.text && !fs::metadata(path).is_ok_and(is_exposed) {
                report += &format!("{path:?} is up to date\n");
                continue;
            }
            ensure!(
                replace || old == file.text || !(file.has_settings)(&old),
                "{path:?} already has other settings, so nothing was written; --print shows the \
                 new ones, and --replace writes them and keeps the old file beside the new"
            );
        }
        changed.push(file);
    }
    for file in changed {
        let path = &file.path;
        let kept = write_one(file).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => anyhow!("cannot write {path:?}: {error}; use sudo"),
            _ => anyhow!("cannot write {path:?}: {error}"),
        })?;
        report += &match kept {
            Some(kept) => format!("wrote {path:?}, and kept the old one as {kept:?}\n"),
            None => format!("wrote {path:?}\n"),
        };
        if file.is_secret && service_group().is_none() {
            report += &format!(
                "It may hold a token, so only its owner can read it. To let the service read it too:\n  \
                 sudo useradd --system --user-group --no-create-home {SERVICE_ACCOUNT}\n  \
                 sudo chgrp {SERVICE_ACCOUNT} {path:?} && sudo chmod g+r {path:?}\n"
            );
        }
    }
    Ok(report)
}

/// Replaces the file atomically, and returns the new name of the old one.
fn write_one(new: &NewFile) -> io::Result<Option<PathBuf>> {
    let NewFile { path, text, .. } = new;
    // If the path is a symlink, its target is replaced, so that the link stays.
    let path = &fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let old = fs::metadata(path).ok();
    // Only its owner can read the draft, and it is removed again after an error.
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    let file = draft.as_file();
    // The new file gets the old one's owner and mode, since the old one may have been closed to
    // others because of a token in it.
    if let Some(old) = &old {
        fchown(file, Some(old.uid()), Some(old.gid()))?;
    }
    let mut mode = old.as_ref().map_or(0o644, |old| old.mode());
    if new.is_secret && mode & 0o004 != 0 {
        let is_shared =
            service_group().is_some_and(|group| fchown(file, None, Some(group)).is_ok());
        mode = if is_shared { 0o640 } else { 0o600 };
    }
    file.set_permissions(Permissions::from_mode(mode))?;
    file.sync_all()?;
    let kept = old.map(|_| keep(path)).transpose()?;
    // The kept file may hold the same token, so it is closed to others too.
    if let Some(name) = kept.as_ref().filter(|_| new.is_secret) {
        fs::set_permissions(name, Permissions::from_mode(0o600))?;
    }
    draft.persist(path)?;
    Ok(kept)
}

/// The service's group, from `/etc/group` alone. The name service would also find the temporary
/// account that systemd makes while the unit runs, whose number may later be reused.
fn service_group() -> Option<u32> {
    let groups = fs::read_to_string("/etc/group").ok()?;
    let mut groups = groups.lines().map(|line| line.split(':'));
    let mut fields = groups.find(|fields| fields.clone().next() == Some(SERVICE_ACCOUNT))?;
    fields.nth(2)?.parse().ok()
}

/// Gives the file a second name: the first of `PATH.old`, `PATH.old2` and so on that is not taken.
fn keep(path: &Path) -> io::Result<PathBuf> {
    for number in 1..u16::MAX {
        let mut name = path.as_os_str().to_owned();
        name.push(".old");
        if number > 1 {
            name.push(number.to_string());
        }
        match fs::hard_link(path, &name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => return result.map(|()| name.into()),
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}
