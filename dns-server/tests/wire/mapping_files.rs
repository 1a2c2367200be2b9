//! Mappings from files and folders, as they change and break.

use std::{fs, os::unix::fs::symlink, path::Path};

use crate::{server::*, upstream::*};

/// Gives `web.hN` the address `10.0.0.N`, for a long time.
fn by_namespace() -> Upstream {
    Upstream::start(|asked| {
        let number = asked.name().strip_prefix("web.h").map_or("0".to_owned(), |rest| rest[..1].to_owned());
        vec![asked.answer(&[&format!("@ 3600 A 10.0.0.{number}")])]
    })
}

#[test]
fn a_new_mapping_applies_to_the_very_next_query_whatever_is_cached() {
    let server = Server::start(&by_namespace(), &[]);
    assert_eq!(
        (server.lookup(WEB), server.lookup("web.new.svc.cluster.local.")),
        ("10.0.0.1".into(), "NXDomain".into())
    );
    let draft = server.mapping.with_extension("draft");
    fs::write(&draft, "\u{feff}Shop: H3\r\n\r\nnew: h4\r\nno: h5\r\nbad_key: h6\r\n").unwrap();
    fs::rename(draft, &server.mapping).unwrap();
    eventually("the reload", || server.metric("mapping_entries") == 3);
    assert_eq!(
        (server.lookup(WEB), server.lookup("web.new.svc.cluster.local.")),
        ("10.0.0.3".into(), "10.0.0.4".into())
    );
    eventually("the report", || server.log().contains("bad_key"));
}

#[test]
fn a_broken_or_deleted_mapping_leaves_the_last_good_one() {
    let server = Server::start(&by_namespace(), &[]);
    for (text, cause) in
        [("shop: [", "line 1"), ("", "is empty"), ("_: _", "no entry is valid"), (&"#".repeat(5 << 20), "4 MiB")]
    {
        fs::write(&server.mapping, text).unwrap();
        eventually(cause, || server.log().contains(cause));
        assert_eq!(server.lookup(WEB), "10.0.0.1");
    }
    fs::remove_file(&server.mapping).unwrap();
    eventually("the report", || server.log().contains("No such file"));
    assert_eq!(server.lookup(WEB), "10.0.0.1");
    fs::write(&server.mapping, "shop: h2").unwrap();
    eventually("its return", || server.lookup(WEB) == "10.0.0.2");
}

#[test]
fn a_mounted_configmap_is_followed_across_the_kubelets_swaps() {
    let publish = |folder: &Path, host: &str| {
        let version = format!("..{host}");
        fs::create_dir_all(folder.join(&version)).unwrap();
        fs::write(folder.join(&version).join("shop"), format!("{host}\n")).unwrap();
        symlink(version, folder.join("..data_tmp")).unwrap();
        fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    };
    let server = Server::launch(by_namespace().address, &[], |folder| publish(folder, "h1"));
    for (current, next) in [("10.0.0.1", "h2"), ("10.0.0.2", "h3"), ("10.0.0.3", "h4")] {
        eventually(current, || server.lookup(WEB) == current);
        publish(&server.mapping, next);
    }
}

#[test]
fn an_emptied_folder_is_a_deleted_mapping() {
    let server = Server::launch(by_namespace().address, &[], |folder| {
        fs::create_dir(folder).unwrap();
        fs::write(folder.join("shop"), "h1").unwrap();
    });
    eventually("the mapping", || server.lookup(WEB) == "10.0.0.1");
    fs::remove_file(server.mapping.join("shop")).unwrap();
    eventually("the report", || server.log().contains("the folder is empty"));
    assert_eq!(server.lookup(WEB), "10.0.0.1");
}
