//! The command lines and settings that the container files embed, run without a
//! container engine: in a network namespace, as the image's user, and with a
//! folder in place of the image.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::thread;

use bytesize::ByteSize;
use serde_json::Value;
use sigverify_quic::Identity;
use sigverify_testkit::{Namespace, have_namespaces, have_program, shell};
use tempfile::TempDir;

use super::files::{self, list, string, strings};
use super::programs::{Prometheus, Running};
use sigverify_harness::*;

/// What follows each use of `instruction` in the Dockerfile.
fn dockerfile(instruction: &str) -> Vec<String> {
    let text = files::text("Dockerfile");
    let uses = text
        .lines()
        .filter_map(|line| line.strip_prefix(instruction));
    uses.map(|rest| rest.trim().into()).collect()
}

/// The files of the image, below a folder.
struct Image(TempDir);

impl Image {
    fn new() -> Self {
        let image = Self(TempDir::new().unwrap());
        shell(&format!("chmod 755 '{}'", image.inside("/")));
        image.install(Path::new(binary()), "/usr/local/bin/sigverifyd");
        for copy in dockerfile("COPY config/") {
            let (name, folder) = copy.split_once(' ').unwrap();
            image.install(
                &files::path("../config").join(name),
                &format!("{folder}{name}"),
            );
        }
        image
    }

    /// Moves `word` into the folder, if it is an absolute path.
    fn inside(&self, word: &str) -> String {
        if word.starts_with('/') {
            format!("{}{word}", self.0.path().display())
        } else {
            word.into()
        }
    }

    fn install(&self, file: &Path, at: &str) {
        shell(&format!(
            "install -D '{}' '{}'",
            file.display(),
            self.inside(at)
        ));
    }

    /// What a container would run. Null stands for the Dockerfile's choice.
    fn command(&self, entrypoint: &Value, args: &Value) -> Command {
        let [entrypoint, args] =
            [(entrypoint, "ENTRYPOINT"), (args, "CMD")].map(|choice| match choice {
                (Value::Null, default) => serde_json::from_str(&dockerfile(default)[0]).unwrap(),
                (given, _) => given.clone(),
            });
        let words = [strings(&entrypoint), strings(&args)].concat();
        let mut command = Command::new(words[0]);
        command.args(words[1..].iter().map(|word| self.inside(word)));
        command.env("PATH", self.inside("/usr/local/bin:/usr/bin:/bin"));
        command.uid(user()).gid(user()).current_dir(self.0.path());
        command
    }

    fn daemon(&self, args: &Value, more: &[&str]) -> Daemon {
        let mut command = self.command(&Value::Null, args);
        command.args(["--log-format", "json"]).args(more);
        Daemon::spawn(command)
    }
}

fn user() -> u32 {
    dockerfile("USER")[0]
        .split(':')
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

/// Runs `test` where the files' fixed ports are free, and no address leads anywhere.
fn isolated(test: impl FnOnce(Image) + Send + 'static) {
    if have_namespaces() {
        let namespace = Namespace::new().unwrap();
        let inside = thread::spawn(move || {
            namespace.enter();
            shell("ip link set lo up");
            test(Image::new());
        });
        inside.join().unwrap();
    }
}

#[test]
fn the_images_own_command_starts_a_daemon_on_loopback() {
    isolated(|image| {
        let mut daemon = image.daemon(&Value::Null, &["--workers=1"]);
        assert!(daemon.listener(0).ip().is_loopback());
        daemon.stop();
    });
}

#[test]
fn the_compose_files_services_find_each_other() {
    if !have_program("prometheus") {
        return;
    }
    isolated(|image| {
        let services = &files::yaml("compose.yml")["services"];
        for service in ["sigverifyd", "prometheus", "grafana"] {
            for volume in strings(&services[service]["volumes"]) {
                let Some(mount) = volume.strip_prefix("./") else {
                    continue;
                };
                let (from, to) = mount.trim_end_matches(":ro").split_once(':').unwrap();
                let (from, to) = (files::path(from), image.inside(to));
                shell(&format!(
                    "mkdir -p \"$(dirname '{to}')\"; cp -RT '{}' '{to}'",
                    from.display()
                ));
            }
        }
        let daemon = image.daemon(&services["sigverifyd"]["command"], &["--workers=1"]);
        let _demo = ["validator", "traffic"].map(|name| {
            Running::start(
                &mut image.command(&services[name]["entrypoint"], &services[name]["command"]),
            )
        });
        let flags = strings(&services["prometheus"]["command"])
            .into_iter()
            .map(|flag| {
                let (name, value) = flag.split_once('=').unwrap();
                format!("{name}={}", image.inside(value))
            });
        let prometheus = Prometheus::start(&Vec::from_iter(flags));
        prometheus.expect_data(r#"sigverify_packets_total{outcome="forwarded"} > 0"#);
        assert_eq!(services["validator"]["command"][2], daemon.fact("forward"));

        let source = files::yaml("grafana/provisioning/datasources/prometheus.yml");
        assert_eq!(
            source["datasources"][0]["url"],
            format!("http://{}", prometheus.address)
        );
        let provider = files::yaml("grafana/provisioning/dashboards/sigverifyd.yml");
        let folder = string(&provider["providers"][0]["options"]["path"]);
        let home = string(
            &services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"],
        );
        assert!(home.starts_with(folder) && Path::new(&image.inside(home)).is_file());
    });
}

#[test]
fn the_pod_answers_its_probes_serves_its_ports_and_fits_its_memory() {
    isolated(|image| {
        let objects = files::documents("kubernetes.yml");
        let object = |kind: &str| {
            objects
                .iter()
                .find(|object| object["kind"] == kind)
                .unwrap()
        };
        let pod = &object("Deployment")["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        let port = |name: &Value| {
            let port = list(&container["ports"])
                .iter()
                .find(|port| port["name"] == *name);
            format!("127.0.0.2:{}", port.unwrap()["containerPort"])
        };
        assert_eq!(pod["securityContext"]["runAsUser"], user());

        let folder = image.inside(string(&container["volumeMounts"][0]["mountPath"]));
        let settings = string(&object("ConfigMap")["data"]["sigverifyd.toml"]);
        fs::write(format!("{folder}/sigverifyd.toml"), settings).unwrap();
        let key = format!("{folder}/identity.json");
        Identity::from_seed([1; 32])
            .create(Path::new(&key))
            .unwrap();
        let group = &pod["securityContext"]["fsGroup"];
        let mode = pod["volumes"][0]["projected"]["defaultMode"]
            .as_u64()
            .unwrap();
        shell(&format!(
            "chgrp {group} '{folder}'/*; chmod {mode:o} '{folder}'/*"
        ));

        // The example's validator address, which stays inside the namespace.
        shell("ip address add 10.0.0.2 dev lo");
        // The layout of four CPUs, whatever this host has.
        let resources = &container["resources"];
        assert_eq!(resources["requests"], resources["limits"]);
        assert_eq!(resources["limits"]["cpu"], 4);
        let mut daemon = image.daemon(&container["args"], &["--ingest-threads=1", "--workers=3"]);
        let size = |text: &str| text.parse::<ByteSize>().unwrap();
        let needed = size(&daemon.fact("max_memory"));
        assert!(
            needed + ByteSize::mib(128) < size(string(&resources["limits"]["memory"])),
            "{needed}"
        );

        for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
            let get = &container[probe]["httpGet"];
            wait_for(probe, || {
                http_get(&port(&get["port"]), string(&get["path"]), "1.0")
                    .filter(|response| response.status == 200)
            });
        }
        let ports = list(&object("Service")["spec"]["ports"]);
        let listeners = daemon.fact("listen").replace("0.0.0.0", "127.0.0.2");
        let served = ports.iter().map(|served| {
            format!(
                "{}://{}",
                string(&served["name"]),
                port(&served["targetPort"])
            )
        });
        assert_eq!(Vec::from_iter(served).join(","), listeners);
        daemon.stop();
    });
}
