//! The plain manifests, which come from the Helm chart, and the tests in a real cluster.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::lab::{self, Kernel};
use crate::shell::{self, root};
use crate::{guests, tools};

const HELM: &str = "kubernetes-helm=4.2.0";
const FROM_CONDA: [&str; 4] =
    [HELM, "kubernetes-server=1.34.3", "kubernetes-node=1.34.3", "kubernetes-client=1.34.3"];
const FROM_DEBIAN: [&str; 3] = ["containerd", "runc", "etcd-server"];

const HEADER: &str = "# Made from deploy/helm by `cargo xtask manifests`. It needs a token for the metrics first:
#     kubectl -n kube-system create secret generic nvmelag-token --from-literal=token=\"$(openssl rand -hex 20)\"
";

/// Each file, and what it should hold.
fn manifests() -> Result<Vec<(PathBuf, String)>> {
    let helm = tools::conda(HELM)?.join("bin/helm");
    let render = |(folder, cordon): (&str, bool)| {
        let template = "template nvmelag deploy/helm/nvmelag --namespace kube-system --set token.existingSecret=nvmelag-token";
        let mut command = Command::new(&helm);
        let text = shell::read(
            command.current_dir(root()).args(template.split(' ')).arg(format!("--set=cordon={cordon}")),
        )?;
        let lines: Vec<&str> =
            text.lines().filter(|line| !line.starts_with("# Source:")).map(str::trim_end).collect();
        Ok((root().join(folder).join("daemonset.yaml"), format!("{HEADER}{}\n", lines.join("\n"))))
    };
    [("deploy/kubernetes", false), ("deploy/automation/kubernetes", true)].into_iter().map(render).collect()
}

pub fn write_manifests() -> Result<()> {
    manifests()?.into_iter().try_for_each(|(path, text)| Ok(fs::write(path, text)?))
}

pub fn test(kernel: Option<Kernel>) -> Result<()> {
    for (path, text) in manifests()? {
        ensure!(
            fs::read_to_string(&path)? == text,
            "{} is out of date: run `cargo xtask manifests`",
            path.display()
        );
    }
    lab::install()?;
    tools::apt("curl openssl socat libseccomp2")?;
    let mut folders = Vec::new();
    for package in FROM_CONDA {
        folders.push(tools::conda(package)?.join("bin"));
    }
    for package in FROM_DEBIAN {
        tools::unpack(package)?;
        folders.extend(
            ["usr/bin", "usr/sbin"].map(|bin| shell::target_dir().join("unpacked").join(package).join(bin)),
        );
    }
    let mut command = lab::cluster(kernel.unwrap_or(Kernel::V6_12), &shell::build()?);
    command.current_dir(root()).env("CLUSTER_PATH", std::env::join_paths(folders)?);
    shell::run(command.arg(guests::build_tests()?).args(["--ignored", "--nocapture", guests::IN_A_CLUSTER]))
}
