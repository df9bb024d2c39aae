//! The hot-key file, and other small text files that are read whole.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use sigverify_traffic::{hot_keys, read_text_file};

use crate::{file, saved_forms};

fn key(byte: u8) -> String {
    bs58::encode([byte; 32]).into_string()
}

#[test]
fn a_text_file_is_the_same_however_it_was_saved() {
    for form in saved_forms("a\u{a0}=\t\"é\"\u{200b}\n\n# b\n") {
        assert_eq!(
            read_text_file(file(form).path()).unwrap(),
            "a =\t\"é\"\n\n# b\n"
        );
    }
    let refusal = |path: &Path| read_text_file(path).unwrap_err().to_string();
    assert_eq!(refusal(Path::new("/dev/zero")), "not text");
    assert!(refusal(file("#".repeat(5 << 20)).path()).contains("larger than 4 MiB"));
}

#[test]
fn hot_keys_keep_their_order_and_lose_their_repeats() {
    let text = format!(
        "# hot\n {} # first\n\n\"{}\",\n{}\n{}",
        key(9),
        key(0),
        key(9),
        key(255)
    );
    for form in saved_forms(&text) {
        assert_eq!(
            hot_keys::read(file(form).path()).unwrap(),
            [[9; 32], [0; 32], [255; 32]]
        );
    }
}

#[test]
fn a_bad_key_is_named_by_file_and_line() {
    for (line, words) in [
        ("3Bxs", "line 3: 3 bytes, not 32"),
        ("30", "line 3: not base58, which has no '0'"),
    ] {
        let file = file(format!("{}\r\n\r\n{line}\r\n", key(1)));
        let error = hot_keys::read(file.path()).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("{}: {words}", file.path().display())),
            "{error}"
        );
    }
}

#[test]
fn saving_replaces_the_file_in_one_step() {
    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (folder.path().join("keys"), folder.path().join("link"));
    hot_keys::save(&path, [[1; 32]]).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    symlink(&path, &link).unwrap();

    let still_the_old_keys = |_: &_| assert_eq!(hot_keys::read(&path).unwrap(), [[1; 32]]);
    hot_keys::save(
        &link,
        [[2; 32], [3; 32]].into_iter().inspect(still_the_old_keys),
    )
    .unwrap();
    assert_eq!(
        fs::read_to_string(&path).unwrap(),
        format!("{}\n{}\n", key(2), key(3))
    );
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o640
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    assert!(hot_keys::save(folder.path(), []).is_err());
}
