# shellcheck shell=bash
# Source this after fixtures.sh, in a guest of `cluster`.

# import_image NAME ENTRYPOINT CMD PROGRAM...: an image of busybox and these programs, in place of deploy/Containerfile,
# which needs a registry. ENTRYPOINT and CMD are JSON.
import_image() {
    local work program
    work=$(mktemp -d -p /run)
    mkdir -p "$work"/root/{usr/bin,bin,etc}
    cp "$(command -v busybox)" "$work/root/bin/"
    for program in sh sleep cat tr dd; do ln -s busybox "$work/root/bin/$program"; done
    for program in "${@:4}"; do
        cp "$(command -v "$program")" "$work/root/usr/bin/"
        ldd "$(command -v "$program")" | grep -o '/[^ ]*' | xargs cp -L --parents -t "$work/root"
    done
    tar -C "$work/root" -cf "$work/layer.tar" .
    printf '{"architecture":"amd64","os":"linux","config":{"Env":["PATH=/usr/bin:/bin"],"Entrypoint":%s,"Cmd":%s},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
        "$2" "$3" "$(sha256sum <"$work/layer.tar" | cut -d' ' -f1)" >"$work/config.json"
    printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$1" >"$work/manifest.json"
    tar -C "$work" -c manifest.json config.json layer.tar | ctr -n k8s.io images import --no-unpack - >&2
    rm -r "$work"
}

# join_cluster: starts containerd and the kubelet. There is no network for pods but the node's own.
join_cluster() {
    modprobe virtio_net
    ip addr add 10.0.2.15/32 dev eth0; ip link set eth0 up; ip route add 10.0.2.97 dev eth0
    for d in /var/lib/{containerd,kubelet} /var/log; do mkdir -p $d; mount -t tmpfs node $d; done
    mount --make-rshared /
    mkdir -p /etc/containerd
    cat >/etc/containerd/config.toml <<'END'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:lab"
disable_apparmor = true
END
    containerd &>/run/containerd.log &
    wait_for test -S /run/containerd/containerd.sock
    import_image pause:lab '["/bin/sleep"]' '["1000000"]'
    import_image nvmelag:lab '["/usr/bin/nvmelag"]' '["daemon"]' nvmelag curl
    cat >/run/kubelet.yaml <<'END'
---
{kind: KubeletConfiguration, apiVersion: kubelet.config.k8s.io/v1beta1, cgroupDriver: cgroupfs, address: 127.0.0.1,
 localStorageCapacityIsolation: false, makeIPTablesUtilChains: false, evictionHard: {memory.available: 10Mi},
 imageGCHighThresholdPercent: 100, resolvConf: "", runtimeRequestTimeout: 10m, tlsCertFile: CLUSTER/cert, tlsPrivateKeyFile: CLUSTER/key}
END
    sed -i "s|CLUSTER|${KUBECONFIG%/*}|g" /run/kubelet.yaml
    kubelet --config /run/kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip 10.0.2.15 &>/run/kubelet.log &
}
