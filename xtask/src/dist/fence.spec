# The programs come built and stripped, perhaps for another machine.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

Name: fence
Version: %{fence_version}
Release: 1
Summary: %{fence_summary}
License: %{fence_license}
Requires(pre): /usr/sbin/groupadd
Provides: group(fence)
Recommends: sudo

%description
%{fence_description}

%install
mkdir -p %{buildroot}
cp -a "$FENCE_TREE/usr" %{buildroot}

%pre
/usr/sbin/groupadd --system --force fence

# The programs that were kept for later jobs. rpm runs this at an upgrade too. Running jobs stay fenced.
%postun
rm -rf /sys/fs/bpf/fence || :

%files
%defattr(-,root,root)
/usr/bin/fence
%attr(4750,root,fence) /usr/bin/fence-helper
/usr/share/bash-completion/completions/fence
/usr/share/fish/vendor_completions.d/fence.fish
/usr/share/zsh/site-functions/_fence
%doc /usr/share/doc/fence
%doc /usr/share/man/man1/*
