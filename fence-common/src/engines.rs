//! The container engines that fence knows. The kernel programs do not use this: it is here because
//! both the policy and the helper do, and neither imports the other.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Engine {
    Docker,
    Podman,
    Containerd,
    CriO,
    BuildKit,
    Lxd,
    Incus,
}

/// How fence recognises an engine and its containers. A field is empty where fence does not look.
pub struct EngineFacts {
    /// A word that the path of any of its sockets has, in lower case.
    pub socket_word: &'static str,
    /// The socket that `lockdown` closes, since whoever can use it can become root.
    pub root_socket: Option<&'static str>,
    /// Paths that show that the engine is on this host.
    pub installed_at: &'static [&'static str],
    /// The program that answers `container inspect`. The inspector runs it as root.
    pub client: Option<&'static str>,
    /// What comes before a container's id in the name of its cgroup.
    pub cgroup_prefixes: &'static [&'static str],
    /// The names of its bridges: each of these, followed by a number.
    pub numbered_bridges: &'static [&'static str],
    /// The names of its other bridges: each of these, followed by a network's short id.
    pub bridges_by_id: &'static [&'static str],
    /// The network on which it resolves no container's name.
    pub default_network: Option<&'static str>,
    /// The domain under which its containers have names too.
    pub domain: Option<&'static str>,
}

impl Engine {
    pub const ALL: [Self; 7] = [
        Self::Docker,
        Self::Podman,
        Self::Containerd,
        Self::CriO,
        Self::BuildKit,
        Self::Lxd,
        Self::Incus,
    ];

    pub const fn facts(self) -> EngineFacts {
        match self {
            Self::Docker => EngineFacts {
                root_socket: Some("/run/docker.sock"),
                installed_at: &["/run/docker.sock", "/usr/bin/dockerd"],
                client: Some("docker"),
                // With the cgroupfs driver, the name is the bare id.
                cgroup_prefixes: &["docker-", ""],
                numbered_bridges: &["docker"],
                bridges_by_id: &["br-"],
                default_network: Some("bridge"),
                ..EngineFacts::named("docker")
            },
            Self::Podman => EngineFacts {
                root_socket: Some("/run/podman/podman.sock"),
                installed_at: &["/usr/bin/podman"],
                client: Some("podman"),
                cgroup_prefixes: &["libpod-"],
                numbered_bridges: &["podman", "cni-podman"],
                default_network: Some("podman"),
                domain: Some("dns.podman"),
                ..EngineFacts::named("podman")
            },
            Self::Containerd => EngineFacts {
                root_socket: Some("/run/containerd/containerd.sock"),
                installed_at: &["/run/containerd/containerd.sock", "/usr/bin/containerd"],
                ..EngineFacts::named("containerd")
            },
            Self::CriO => EngineFacts::named("crio"),
            Self::BuildKit => EngineFacts::named("buildkit"),
            Self::Lxd => EngineFacts {
                root_socket: Some("/var/snap/lxd/common/lxd/unix.socket"),
                ..EngineFacts::named("lxd")
            },
            Self::Incus => EngineFacts {
                root_socket: Some("/var/lib/incus/unix.socket"),
                ..EngineFacts::named("incus")
            },
        }
    }
}

impl EngineFacts {
    /// Those of every engine.
    pub fn all() -> impl Iterator<Item = Self> {
        Engine::ALL.into_iter().map(Engine::facts)
    }

    const fn named(socket_word: &'static str) -> Self {
        Self {
            socket_word,
            root_socket: None,
            installed_at: &[],
            client: None,
            cgroup_prefixes: &[],
            numbered_bridges: &[],
            bridges_by_id: &[],
            default_network: None,
            domain: None,
        }
    }
}
