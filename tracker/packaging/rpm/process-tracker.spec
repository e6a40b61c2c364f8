# `cargo xtask package` defines tree, tracker_version, revision, maintainer and date.

# The binary is stripped already, and may be for another processor.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w2.xzdio

Name:           process-tracker
Version:        %{tracker_version}
Release:        %{revision}
Summary:        Finds and stops the processes that a job leaves behind
License:        (MIT OR Apache-2.0) AND (MIT OR GPL-2.0-only) AND LGPL-2.1-or-later
Group:          System/Monitoring
Packager:       %{maintainer}
Conflicts:      tracker < 3
AutoReqProv:    no

%description
eBPF probes on fork, exec and exit record which job each process belongs to
when it is born. The daemon lists and reaps what CI jobs, test runners and
coding assistants leave running, and serves Prometheus metrics about it.

%prep

%build

%install
cp -a %{tree}/etc %{tree}/usr %{buildroot}
cp -a %{tree}/lib %{buildroot}/usr
mv %{buildroot}/usr/share/zsh/vendor-completions %{buildroot}/usr/share/zsh/site-functions

%post
# An administrator's `disable` lasts through upgrades.
if [ "$1" -eq 1 ]; then
    systemctl --no-reload --quiet enable tracker.service || :
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    # The pinned probes follow lineage until the new daemon has replaced them.
    if [ "$1" -eq 1 ]; then
        systemctl start tracker.service || :
    else
        systemctl try-restart tracker.service || :
    fi
fi

%preun
pins=/sys/fs/bpf/tracker
if [ "$1" -eq 0 ]; then
    systemctl --no-reload --quiet disable tracker.service || :
    if [ -d /run/systemd/system ]; then
        systemctl stop tracker.service || :
    fi
    if [ -d "$pins" ]; then
        if /usr/bin/tracker unpin --pin-dir "$pins"; then
            rmdir --ignore-fail-on-non-empty "$pins"
        else
            echo "The probes stay attached until a reboot, or until $pins is removed." >&2
        fi
    fi
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%files
%dir /etc/tracker
%config(noreplace) /etc/tracker/tracker.toml
/usr/bin/tracker
/usr/lib/systemd/system/tracker.service
/usr/share/bash-completion/completions/tracker
/usr/share/fish/vendor_completions.d/tracker.fish
/usr/share/zsh/site-functions/_tracker
/usr/share/process-tracker
%doc /usr/share/man/man1/*
%dir /usr/share/doc/process-tracker
%doc /usr/share/doc/process-tracker/*.md
%doc /usr/share/doc/process-tracker/docs
%license /usr/share/doc/process-tracker/LICENSE-*
%license /usr/share/doc/process-tracker/NOTICES

%changelog
* %{date} %{maintainer} - %{version}-%{release}
- See CHANGELOG.md
