//! One lab, from entering it to leaving it.

use std::fs::{self, File};
use std::marker::PhantomData;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{chdir, fchdir, geteuid, sethostname};

use crate::cgroup::{self, Cgroup};
use crate::network::Network;
use crate::servers::{Dns, Servers};
use crate::{
    ALICE, ALLOWED, ALLOWED_V6, BOB, FENCE, HOSTNAME, OTHER, OTHER_V6, RESOLVER, Who, etc, root,
    system,
};

/// The built programs that a lab installs.
pub struct Programs {
    pub fence: PathBuf,
    pub helper: PathBuf,
    pub probe: PathBuf,
}

impl Programs {
    /// Those of the cargo profile that built the running program.
    pub fn beside_this_one() -> Self {
        let this = std::env::current_exe().expect("find the running program");
        let directory = this
            .ancestors()
            .skip(1)
            .find(|path| !path.ends_with("deps"));
        let directory = directory.expect("a program is in a directory");
        Self {
            fence: directory.join("fence"),
            helper: directory.join("fence-helper"),
            probe: directory.join("lab-probe"),
        }
    }
}

/// A sealed machine that the creating thread is inside until the value is dropped.
pub struct Lab {
    pub(crate) servers: Servers,
    pub(crate) network: Network,
    dns: Option<Dns>,
    /// The binary under test.
    pub(crate) fence: &'static str,
    /// `fence-helper`, opened outside, since few labs install it.
    helper: Option<File>,
    /// The cgroup that unfenced jobs run in.
    pub(crate) login_cgroup: PathBuf,
    // Fields drop in order, and the cgroup can be removed only from outside.
    _way_back: WayBack,
    cgroup: Cgroup,
}

impl Lab {
    /// A lab whose resolver knows `allowed.test` and `other.test`. The thread starts in alice's project.
    #[expect(
        clippy::new_without_default,
        reason = "it moves the thread, which no default should"
    )]
    pub fn new() -> Self {
        Self::with_programs(&Programs::beside_this_one())
    }

    pub fn with_programs(programs: &Programs) -> Self {
        assert!(
            geteuid().is_root(),
            "the lab needs root: run `cargo xtask test`"
        );
        let cgroup = Cgroup::create();
        let way_back = WayBack::remember();
        let helper = File::open(&programs.helper).ok();
        let network = Network::enter();
        unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWIPC)
            .expect("create the lab's namespaces");
        sethostname(HOSTNAME).expect("name the lab");
        root::enter(programs, &cgroup);
        etc::populate();
        chdir(&ALICE.project()).expect("enter the project");

        let login_cgroup = cgroup.mount_point.into();
        let mut lab = Self::start(network, way_back, cgroup, (FENCE, login_cgroup));
        lab.helper = helper;
        lab
    }

    /// A lab that is the emulated machine of `cargo xtask system` itself, with fence as its package
    /// installed it. Only the far side and the jobs' cgroup are new.
    pub fn on_this_system() -> Self {
        let way_back = WayBack::remember();
        system::prepare();
        let cgroup = Cgroup::create();
        let network = Network::connect();
        system::use_resolver();
        chdir(&ALICE.project()).expect("enter the project");
        let login_cgroup = cgroup.outside.clone();
        Self::start(network, way_back, cgroup, (system::FENCE, login_cgroup))
    }

    fn start(
        network: Network,
        way_back: WayBack,
        cgroup: Cgroup,
        (fence, login_cgroup): (&'static str, PathBuf),
    ) -> Self {
        let mut lab = Self {
            servers: Servers::default(),
            network,
            dns: None,
            helper: None,
            fence,
            login_cgroup,
            _way_back: way_back,
            cgroup,
        };
        let dns = lab.dns_at(RESOLVER);
        dns.add("allowed.test", [ALLOWED, ALLOWED_V6]);
        dns.add("other.test", [OTHER, OTHER_V6]);
        lab.dns = Some(dns);
        lab
    }

    /// Installs `fence-helper` as the package does, with bob's group in place of `fence`.
    pub fn install_set_user_id_helper(&self) {
        let helper = self
            .helper
            .as_ref()
            .expect("`cargo xtask test` builds fence-helper");
        let script = format!(
            "cat >{FENCE}-helper; chgrp {} {FENCE}-helper; chmod 4750 {FENCE}-helper",
            BOB.uid
        );
        let job = self.command(["sh", "-ec", &script]).by(Who::Root);
        job.stdin(helper.try_clone().expect("copy a descriptor"))
            .run()
            .succeeds();
    }

    /// The resolver that `/etc/resolv.conf` names.
    pub fn dns(&self) -> &Dns {
        self.dns.as_ref().expect("started with the lab")
    }

    /// Runs `work` in the far side's network namespace.
    pub fn on_far_side<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.network.on_far_side(work)
    }

    /// Writes a file, and any missing parents, as the owner of the directory that they go in.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = std::path::absolute(path).expect("a path");
        let new: Vec<_> = path.ancestors().take_while(|path| !path.exists()).collect();
        let existing = path.ancestors().find_map(|path| path.metadata().ok());
        let owner = existing.expect("the root exists");
        fs::create_dir_all(path.parent().expect("a file has a parent"))
            .and_then(|()| fs::write(&path, content))
            .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        for path in new {
            chown(path, Some(owner.uid()), Some(owner.gid())).expect("set the owner");
        }
    }

    /// Has the C library append each of `domains` to a name, first of all if it has fewer than `dots`.
    pub fn search(&self, domains: &str, dots: u8) {
        let text = format!("nameserver {RESOLVER}\nsearch {domains}\noptions ndots:{dots}\n");
        self.write("/etc/resolv.conf", text);
    }

    /// The text of a file that must exist.
    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        match fs::read_to_string(&path) {
            Ok(text) => text,
            Err(error) => panic!("cannot read {}: {error}", path.as_ref().display()),
        }
    }

    /// Where the lab has cgroup2. Unfenced jobs run in its root.
    pub fn cgroup_root(&self) -> &Path {
        self.cgroup.mount_point
    }

    /// The cgroups that fence made for jobs and has not removed.
    pub fn job_cgroups(&self) -> Vec<PathBuf> {
        let mut cgroups = cgroup::tree(self.cgroup_root());
        cgroups.retain(|path| {
            path.file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"fence-"))
        });
        cgroups
    }

    /// The pids of every live process in the lab, fenced or not.
    pub fn processes(&self) -> Vec<u32> {
        cgroup::processes(self.cgroup_root())
    }

    /// The pids of every live process inside a fence.
    pub fn fenced_processes(&self) -> Vec<u32> {
        self.job_cgroups()
            .iter()
            .flat_map(|job| cgroup::processes(job))
            .collect()
    }
}

/// Returns the thread to where it was, when dropped.
struct WayBack {
    namespaces: [File; 4],
    directory: File,
    _this_thread_only: PhantomData<*const ()>,
}

impl WayBack {
    fn remember() -> Self {
        let open = |path: &str| File::open(path).expect("remember the way out of the lab");
        Self {
            namespaces: ["net", "uts", "ipc", "mnt"]
                .map(|kind| open(&format!("/proc/thread-self/ns/{kind}"))),
            directory: open("."),
            _this_thread_only: PhantomData,
        }
    }
}

impl Drop for WayBack {
    fn drop(&mut self) {
        // A thread cannot change mount namespace while it shares its root with the server threads.
        unshare(CloneFlags::CLONE_FS).expect("part from the lab's threads");
        for namespace in &self.namespaces {
            setns(namespace, CloneFlags::empty()).expect("leave the lab");
        }
        fchdir(&self.directory).expect("return to the first directory");
    }
}
