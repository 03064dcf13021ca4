//! The Helm chart on a real node, which `cargo xtask test kubernetes` sets up.

use nvmelag_tests::{ROOT, Scratch, Value, items, run, sh, wait_for, wait_until};

use crate::{Lab, pfc_is_on};

const VALUES: &str = r#"
image: {tag: lab}
cordon: true
netAdmin: true
config: |
  metrics.cgroups = 5
  quarantine = { mode = "on", priorities = [3], hold = "1h" }
"#;
/// Stand-ins for Prometheus Operator's definitions: they take any fields.
const RESOURCE: &str = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: PLURAL.monitoring.coreos.com},
  spec: {group: monitoring.coreos.com, scope: Namespaced, names: {plural: PLURAL, kind: KIND}, versions:
    [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}";
const READER: &str = "{apiVersion: v1, kind: Pod, metadata: {name: orders, namespace: default}, spec: {hostNetwork: true,
  volumes: [{name: data, hostPath: {path: /run/data}}], containers: [{name: db, image: 'pause:lab', volumeMounts: [{name: data, mountPath: /data}],
    command: [sh, -c, 'while dd if=/data/file of=/dev/null bs=4096 iflag=direct; do sleep 1; done']}]}}";

/// With curl, which starts far sooner than kubectl.
fn get(path: &str) -> Value {
    let curl =
        r#"cd ${KUBECONFIG%/*}; curl -s --cacert cert -H "Authorization: Bearer $(cut -d, -f1 tokens)""#;
    run(format!("{curl} https://10.0.2.97{path}")).json()
}

/// The name of the daemon's pod, once one that is not `old` is ready.
fn ready_pod(old: &str) -> String {
    wait_for("the daemon's pod", || {
        std::thread::sleep(std::time::Duration::from_secs(2));
        let pods = get("/api/v1/namespaces/kube-system/pods");
        let is_ready = |pod: &&Value| pod["status"]["containerStatuses"][0]["ready"] == true;
        let pod = items(&pods["items"]).iter().filter(is_ready).find(|pod| pod["metadata"]["name"] != old)?;
        assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0, "{pod:#}");
        pod["metadata"]["name"].as_str().map(String::from)
    })
}

/// As `kubectl exec` would, but the API server cannot reach this node.
fn ask_in_pod(pod: &str, command: &str) -> Value {
    let pod = get(&format!("/api/v1/namespaces/kube-system/pods/{pod}"));
    let url = pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap();
    let container = url.trim_start_matches("containerd://");
    run(format!("ctr -n k8s.io tasks exec --exec-id ask {container} nvmelag {command} --json")).json()
}

/// The ids of the storms that a pod knows of.
fn storms(pod: &str) -> Vec<Value> {
    let listed = ask_in_pod(pod, "incidents");
    let storms = items(&listed["incidents"]).iter().filter(|incident| incident["cause"] == "pfc_storm");
    storms.map(|storm| storm["id"].clone()).collect()
}

struct LogsOnFailure;

impl Drop for LogsOnFailure {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!(
                "{}",
                run("tail -n 25 /run/{kubelet,containerd}.log /var/log/containers/* | cut -c1-400").stdout
            );
        }
    }
}

#[test]
#[ignore = "it needs a cluster"]
fn the_chart_names_a_pod_cordons_for_a_storm_and_survives_an_upgrade_in_a_quarantine() {
    let _lab = Lab::with(&format!(
        "pfc_nics; wire 1 pfc0 pfc1; mkfs.ext4 -q $GUEST_DISK; mkdir /run/data; mount $GUEST_DISK /run/data
         head -c 400K /dev/zero > /run/data/file; sync -f /run/data; . {ROOT}/tests/lab/node.sh; join_cluster"
    ));
    let _logs = LogsOnFailure;
    let folder = Scratch::default();
    let resources = [("podmonitors", "PodMonitor"), ("prometheusrules", "PrometheusRule")]
        .map(|(plural, kind)| RESOURCE.replace("PLURAL", plural).replace("KIND", kind));
    let others = folder.write("others.yaml", format!("---\n{}\n---\n{READER}", resources.join("\n---\n")));
    let helm = format!(
        "helm upgrade --install nvmelag {ROOT}/deploy/helm/nvmelag -n kube-system -f {}",
        folder.write("values.yaml", VALUES)
    );
    sh(format!("kubectl apply --validate=false -f {others}; {helm}"));
    wait_until("the node", || get("/api/v1/nodes/lab")["kind"] == "Node");
    let first = ready_pod("");

    let monitoring =
        |kind| get(&format!("/apis/monitoring.coreos.com/v1/namespaces/kube-system/{kind}/nvmelag"));
    assert_eq!(monitoring("prometheusrules")["spec"]["groups"][1]["rules"][0]["alert"], "NvmelagStormSource");
    let secret =
        monitoring("podmonitors")["spec"]["podMetricsEndpoints"][0]["authorization"]["credentials"].clone();
    let secret = get(&format!("/api/v1/namespaces/kube-system/secrets/{}", secret["name"].as_str().unwrap()));
    let token = sh(format!("echo {} | base64 -d", secret["data"]["token"]));
    let metrics =
        || run(format!("curl -s -H 'Authorization: Bearer {token}' http://[::1]:10420/metrics")).stdout;
    assert!(sh("curl -si http://10.0.2.15:10420/metrics").starts_with("HTTP/1.1 401"));
    wait_until("the pod's name", || metrics().contains("default/orders"));
    let status = ask_in_pod(&first, "status");
    for source in ["block", "nvme", "nic", "state", "memory"] {
        assert_eq!(status["sources"].get(source), Some(&Value::Null), "{source}: {status:#}");
    }

    sh("storm pfc0 tx");
    wait_until("the cordon", || get("/api/v1/nodes/lab")["spec"]["unschedulable"] == true);
    wait_until("the quarantine", || !pfc_is_on());
    let storm = wait_for("the incident", || storms(&first).pop());

    // The old pod restores the NIC as it stops. The new one starts on the cordoned node, and finds the storm again.
    sh(format!("{helm} --set resources.requests.cpu=30m"));
    let second = ready_pod(&first);
    wait_until("the new pod's quarantine", || {
        metrics().contains("nvmelag_pfc_quarantined{interface=\"pfc0\",priority=\"3\"} 1") && !pfc_is_on()
    });
    assert!(storms(&second).contains(&storm), "the first pod's incident is not in the history");
    sh("calm pfc0 tx; helm uninstall nvmelag -n kube-system");
    wait_until("PFC to be restored", pfc_is_on);
    // The plain manifests are valid too.
    sh(format!("kubectl apply --dry-run=server -k {ROOT}/deploy/automation/kubernetes"));
}
