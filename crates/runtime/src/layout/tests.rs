use sigverify_host::{Cpu, Topology};

use super::*;

/// Two nodes of four cores. CPUs 2n and 2n + 1 are siblings.
fn layout(
    settings: &str,
    mask: &str,
    limit: Option<f64>,
    listen: &[Scheme],
) -> anyhow::Result<Layout> {
    let cpu = |id| Cpu {
        id,
        core: id & !1,
        node: id / 8,
    };
    let host = Host {
        mask: mask.parse().unwrap(),
        topology: Some(Topology {
            cpus: (0..16).map(cpu).collect(),
        }),
        cpu_limit: limit,
    };
    let setting = |key| settings.lines().find_map(|line| line.strip_prefix(key));
    let options = ThreadOptions {
        cores: setting("cores = ").map(|list| list.trim_matches('\'').parse().unwrap()),
        ingest: setting("ingest = ").map(|count| count.parse().unwrap()),
        workers: setting("workers = ").map(|count| count.parse().unwrap()),
        unpinned: setting("pin = false").is_some(),
    };
    let endpoint = |&scheme| Endpoint::new(scheme, ([127, 0, 0, 1], 0).into());
    let listen: Vec<_> = listen.iter().map(endpoint).collect();
    Layout::for_host(&options, &host, &listen, &[])
}

#[test]
fn layouts_fit_the_host() {
    for (settings, mask, limit, expected) in [
        ("", "5", None, "ingest0+worker0@5"),
        ("", "0,2", None, "ingest0+worker0@0 worker1@2"),
        ("workers = 1", "0,2", None, "ingest0@2 worker0@0"),
        ("", "0-3", None, "ingest0@3 worker0@0 worker1@2 worker2@1"),
        ("workers = 2", "0-15", None, "ingest0@4 worker0@0 worker1@2"),
        ("workers = 1", "0,8,10", None, "ingest0@10 worker0@8"),
        ("", "0-15", Some(0.5), "ingest0+worker0@0"),
        ("", "0-15", Some(2.5), "ingest0+worker0@0 worker1@2"),
        (
            "cores = '6,7'",
            "0",
            Some(1.0),
            "ingest0+worker0@6 worker1@7",
        ),
        (
            "workers = 3",
            "0,2",
            None,
            "ingest0+worker0@0 worker1@2 worker2@0",
        ),
        ("ingest = 2", "0,2", None, "ingest0@2 ingest1@0 worker0@0"),
        (
            "pin = false\nworkers = 1",
            "0-3",
            None,
            "ingest0@0-3 worker0@0-3",
        ),
        (
            "",
            "0-3,8-11",
            None,
            "ingest0@3 ingest1@11 worker0@0 worker1@2 worker2@8 worker3@10 worker4@1 worker5@9",
        ),
    ] {
        assert_eq!(
            layout(settings, mask, limit, &[Scheme::Udp])
                .unwrap()
                .to_string(),
            expected
        );
    }
}

#[test]
fn quic_keeps_off_the_workers_where_there_are_cpus_to_spare() {
    for (settings, mask, udp, expected) in [
        ("", "5", false, "quic0+worker0@5"),
        ("", "0,2", false, "quic0@2 worker0@0"),
        ("", "5", true, "ingest0+worker0@5 quic0@5"),
        ("", "0-3", false, "quic0@3 worker0@0 worker1@2 worker2@1"),
        ("workers = 1", "0,2", true, "ingest0@2 worker0@0 quic0@2"),
        ("workers = 1", "0,2,4", true, "ingest0@2 worker0@0 quic0@4"),
    ] {
        let listen = if udp {
            &Scheme::ALL[..]
        } else {
            &[Scheme::Quic]
        };
        let layout = layout(settings, mask, None, listen).unwrap();
        assert_eq!(layout.to_string(), expected);
    }
}

#[test]
fn a_missing_cpu_is_named() {
    let error = layout("cores = '3,16'", "0", None, &[Scheme::Udp]).unwrap_err();
    assert!(error.to_string().contains("CPU 16"), "{error}");
}

#[test]
fn workers_are_counted_by_numa_node() {
    let nodes = |mask| layout("", mask, None, &[Scheme::Udp]).unwrap().nodes();
    assert_eq!(["0-7", "0-3,8-11"].map(nodes), [1, 2]);
}
