#!/usr/bin/env bash
# Makes the named tools available, installing into .tools what the machine lacks:
# from conda-forge if micromamba is there, else from the tool's makers. A few come from Debian.
#
#   hack/tools.sh control-plane helm kubectl moto_server promtool golangci-lint
#   KUBERNETES_VERSION=1.30 hack/tools.sh cluster
set -euo pipefail

kubernetes_version=1.34
setup_envtest_version=0.25.3
helm_version=4.2.0
golangci_lint_version=2.12.2
moto_version=5.1.22
traefik_version=3.7
nginx_version=1.31

tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"
bin="$tools/bin"
PATH="$bin:$PATH"
# The caller's flags, such as -race, are meant for Mooring's own code.
unset GOFLAGS

fail() {
  echo "tools: $*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Being on PATH is not enough: moto_server is there even without its server extras.
runs() { "$1" --help >/dev/null 2>&1; }

# link DIR PROGRAM...
link() {
  local dir=$1 program
  shift
  for program; do
    [[ -x $dir/$program ]] || return 1
    ln -sf "$dir/$program" "$bin/$program" || return 1
  done
}

# conda_create PREFIX PACKAGE...
conda_create() {
  local prefix=$1
  shift
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
}

# from_conda PROGRAM PACKAGE...
from_conda() {
  local program=$1 prefix="$tools/conda/$1"
  shift
  have micromamba || return 1
  echo "tools: installing $program from conda-forge" >&2
  conda_create "$prefix" "$@" && link "$prefix/bin" "$program"
}

# from_envtest PROGRAM...
from_envtest() {
  local dir
  echo "tools: installing $* with setup-envtest" >&2
  dir=$(go run "sigs.k8s.io/controller-runtime/tools/setup-envtest@v$setup_envtest_version" \
    use "$kubernetes_version.x" --bin-dir "$tools/envtest" --print path) &&
    chmod -R u+w "$tools/envtest" &&
    link "$dir" "$@"
}

# from_go PACKAGE@VERSION
from_go() {
  echo "tools: building $1" >&2
  GOBIN=$bin go install "$1"
}

moto_from_pip() {
  have python3 || return 1
  echo "tools: installing moto with pip" >&2
  python3 -m venv "$tools/moto" &&
    "$tools/moto/bin/pip" install --quiet "moto[server]==$moto_version" &&
    link "$tools/moto/bin" moto_server
}

control_plane() {
  local assets=${KUBEBUILDER_ASSETS:-$bin}
  [[ -x $assets/kube-apiserver && -x $assets/etcd ]] && return
  [[ $assets -ef $bin ]] ||
    fail "KUBEBUILDER_ASSETS is $assets, which lacks kube-apiserver or etcd;" \
      "correct it, or unset it to have them downloaded"
  {
    from_conda kube-apiserver "kubernetes-server=$kubernetes_version" etcd &&
      link "$tools/conda/kube-apiserver/bin" etcd
  } || from_envtest kube-apiserver etcd ||
    fail "could not get kube-apiserver and etcd; set KUBEBUILDER_ASSETS to a folder that holds both"
}

apt_get() {
  have apt-get || return 1
  echo "tools: apt-get $*" >&2
  # A new machine has no package lists, or stale ones.
  apt-get -qq "$@" >&2 || { apt-get -qq update >&2 && apt-get -qq "$@" >&2; }
}

# unpack_debian DIR PACKAGE...
# Installing these packages would start a daemon on the host, so they are only unpacked.
unpack_debian() {
  local dir=$1 deb
  shift
  rm -rf "$dir" "$dir.new"
  mkdir -p "$dir.new"
  (cd "$dir.new" && apt_get -o APT::Sandbox::User=root download "$@") || return 1
  for deb in "$dir.new"/*.deb; do
    dpkg --extract "$deb" "$dir.new" && rm "$deb" || return 1
  done
  mv "$dir.new" "$dir"
}

# What e2e/cluster runs. Each Kubernetes version has a folder of its own.
cluster() {
  local version=${KUBERNETES_VERSION:-$kubernetes_version}
  local prefix=$tools/conda/kubernetes-$version PATH=$PATH:/usr/sbin:/sbin
  [[ $(uname) == Linux && $EUID == 0 ]] ||
    fail "the cluster tests need Linux and root, because they make namespaces and run kubelets"
  if [[ ! -x $prefix/bin/kubelet ]]; then
    have micromamba || fail "the cluster tests get Kubernetes from conda-forge; install micromamba and put it on PATH"
    echo "tools: installing Kubernetes $version from conda-forge" >&2
    conda_create "$prefix" "kubernetes-server=$version" "kubernetes-client=$version" etcd ||
      fail "could not get Kubernetes $version from conda-forge"
  fi
  if [[ ! -x $tools/conda/gateways/bin/traefik ]]; then
    have micromamba || fail "the cluster tests get Traefik and nginx from conda-forge; install micromamba"
    echo "tools: installing Traefik and nginx from conda-forge" >&2
    conda_create "$tools/conda/gateways" "traefik=$traefik_version" "nginx=$nginx_version" ||
      fail "could not get Traefik and nginx from conda-forge"
  fi
  { have ip && have iptables && have conntrack; } ||
    apt_get install --yes --no-install-recommends iproute2 iptables conntrack ||
    fail "could not get iproute2, iptables and conntrack; install them"
  [[ -x $tools/runtime/usr/bin/containerd ]] ||
    unpack_debian "$tools/runtime" containerd runc containernetworking-plugins ||
    { have containerd && have runc; } ||
    fail "could not get containerd, runc and the CNI plugins; install them, with the plugins in /opt/cni/bin"
}

install() {
  case $1 in
    helm)
      from_conda helm "kubernetes-helm=$helm_version" ||
        from_go "helm.sh/helm/v4/cmd/helm@v$helm_version"
      ;;
    kubectl)
      from_conda kubectl "kubernetes-client=$kubernetes_version" || from_envtest kubectl
      ;;
    moto_server)
      from_conda moto_server "moto=$moto_version" flask flask-cors python=3.12 || moto_from_pip
      ;;
    tofu)
      from_conda tofu opentofu terraform-provider-aws
      ;;
    promtool)
      # conda-forge's prometheus lacks promtool. Debian 13 moved it to a package of its own.
      local package=prometheus
      apt-cache show promtool 2>/dev/null | grep -q '^Package:' && package=promtool
      unpack_debian "$tools/prometheus" "$package" && link "$tools/prometheus/usr/bin" promtool
      ;;
    golangci-lint)
      from_conda golangci-lint "golangci-lint=$golangci_lint_version" ||
        from_go "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$golangci_lint_version"
      ;;
    *) fail "unknown tool $1" ;;
  esac
}

mkdir -p "$bin"
for tool; do
  case $tool in
    control-plane) control_plane ;;
    cluster) cluster ;;
    *) runs "$tool" || install "$tool" || fail "could not get $tool; install it and put it on PATH" ;;
  esac
done
