#!/bin/bash
# Installs, uses, upgrades and removes the .deb and the .rpm. Runs as root in a throwaway VM.
set -Eeuo pipefail
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND"; journalctl -u tracker -n 30 --no-pager' ERR

readonly config=/etc/tracker/tracker.toml pins=/sys/fs/bpf/tracker
readonly as_user=(setpriv --reuid 1000 --regid 1000 --clear-groups)

step() { echo "[${SECONDS}s] $*"; }
property() { systemctl show --value --property "$1" tracker; }
attached() { bpftool --json link | jq '[.[] | select(.type == "raw_tracepoint")] | length'; }
is_live() { [[ -e /proc/$1 ]] && ! grep -q zombie "/proc/$1/status"; }
has_execed() { [[ $(<"/proc/$1/comm") == "$2" ]]; }
daemon_replaced() { [[ $(property MainPID) != "$1" && $(property ActiveState) == active ]]; }
logged() { [[ $(journalctl -u tracker "${@:2}") == *"$1"* ]]; }
not() { ! "$@"; }

eventually() {
    local deadline=$((SECONDS + 120))
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.2
    done
}

# holds FILTER COMMAND...: the command succeeds, and jq finds the filter true of its output.
holds() {
    local answer
    if ! answer=$("${@:2}") || [[ $(jq "$1" <<<"$answer") != true ]]; then
        echo "${*:2}: $answer"
        return 1
    fi
}

# leak MARK [WRAPPER...]: leaves a process of another user behind, and sets $leaked to its pid.
leak() {
    # shellcheck disable=SC2016 # The inner shell expands these.
    leaked=$("${as_user[@]}" env "$1" sh -c 'setsid "$@" sleep 3600 >&- 2>&- & echo $!' sh "${@:2}")
    eventually has_execed "$leaked" sleep
}

# reaps MARK PID BASIS
reaps() {
    holds ".outcome == \"clean\" and .basis == \"$3\" and .terminated == [$2]" \
        tracker reap --json --marker "$1" && not is_live "$2"
}

# override LINE...: restarts the daemon with these lines added to its unit.
override() {
    mkdir -p /run/systemd/system/tracker.service.d
    printf '%s\n' '[Service]' "$@" >/run/systemd/system/tracker.service.d/check.conf
    systemctl daemon-reload
    systemctl restart tracker
}

step "the tarball's binary runs with no library beside it, and with no device"
mkdir unpacked
tar -xzf tracker.tar.gz -C unpacked --strip-components=1
chroot unpacked /usr/bin/tracker --version
unshare --mount sh -c 'mount -t tmpfs none /dev && unpacked/usr/bin/tracker run -- true'

step "install"
(($(attached) == 0))
leak TRACKER_JOB=older
dpkg -i old.deb
systemctl is-enabled --quiet tracker
[[ $(property StatusText) == "source ebpf" ]]
[[ -z $(dpkg --verify process-tracker) ]]
[[ -s /usr/share/man/man1/tracker-reap.1.gz && -s /usr/share/process-tracker/alerts.yml ]]
probes=$(attached)
((probes > 0))
holds '.status == "ok"' tracker doctor --json
holds '.status == "ok"' "${as_user[@]}" tracker doctor --json
grep -E '^(CapEff|NoNewPrivs|Seccomp):' "/proc/$(property MainPID)/status"
systemd-analyze security --offline=true /lib/systemd/system/tracker.service | tail -n 1

step "another user's job that is older than the daemon is scanned and reaped"
reaps TRACKER_JOB=older "$leaked" scan
eventually logged "reaped job=TRACKER_JOB=older" --priority info..info

step "a user runs a leaky command"
"${as_user[@]}" tracker run --report /tmp/report -- sh -c 'env -i setsid sleep 3600 &'
holds '.basis == "lineage" and (.terminated | length) == 1' cat /tmp/report

step "the sandbox hides no executable, cgroup or port"
leak TRACKER_JOB=server sh -c 'busybox nc -l -p 8080 & exec "$@"' sh
eventually grep -q ':1F90 ' /proc/net/tcp /proc/net/tcp6
holds '[.jobs[].ports[]] == [8080]' tracker jobs --json
for rule in executable:/usr/bin/sleep cgroup:/system.slice/check.service; do
    holds "any(.spared[]; .pid == $leaked)" \
        tracker reap --json --dry-run --marker TRACKER_JOB=server --spare "$rule"
done
holds '.terminated | length == 2' tracker reap --json --marker TRACKER_JOB=server

step "the sandbox hides no client: a sweep leaves a server until that has gone"
leak TRACKER_JOB=used sh -c 'busybox httpd -f -p 8081 & exec "$@"' sh
eventually grep -q ':1F91 ' /proc/net/tcp /proc/net/tcp6
# Not a descriptor of this shell, which `tracker` would inherit: its own connections do not count.
sleep 3600 <>/dev/tcp/127.0.0.1/8081 &
client=$!
eventually has_execed "$client" sleep
holds 'any(.jobs[].result.spared[]; .why | contains("in use: pid"))' tracker reap --orphaned --dry-run --json
kill "$client"
eventually not is_live "$client"
holds '.outcome == "clean"' tracker reap --orphaned --yes --json
not is_live "$leaked"

step "reload, with a wrong configuration and then with the conffile's examples"
daemon=$(property MainPID)
cp "$config" shipped.toml
echo 'colour = 1' >>"$config"
not systemctl reload tracker
sed -E 's/^#([^ ])/\1/' shipped.toml >"$config"
systemctl reload tracker
eventually logged "reloaded the configuration"
holds ".pid == $daemon and any(.markers[]; . == \"CI_JOB_ID\")" tracker status --json

step "upgrade while a job runs"
leak CI_JOB_ID=upgrade env -i
dpkg -i new.deb
daemon_replaced "$daemon"
(($(attached) == probes))
reaps CI_JOB_ID=upgrade "$leaked" lineage
holds '.reaps | length >= 4' tracker history --json
busybox wget -q -O metrics http://127.0.0.1:9731/metrics
grep -q '^tracker_build_info' metrics
cp shipped.toml "$config"

step "a job starts and sheds its environment while the service is stopped"
systemctl stop tracker
leak TRACKER_JOB=unseen env -i
override WatchdogSec=10
reaps TRACKER_JOB=unseen "$leaked" lineage

step "the watchdog is fed, and replaces a daemon that hangs"
daemon=$(property MainPID)
fed_thrice() { (($(property WatchdogTimestampMonotonic) > $(property ActiveEnterTimestampMonotonic) + 10000000)); }
eventually fed_thrice
[[ $(property MainPID) == "$daemon" ]]
kill -STOP "$daemon"
eventually daemon_replaced "$daemon"
logged "Watchdog timeout"

step "each capability is needed"
for capability in $(property CapabilityBoundingSet); do
    # A marker that no probe follows, so that only a scan finds the job.
    leak "UNTRACKED=$capability"
    override "CapabilityBoundingSet=~${capability^^}"
    if [[ $(property StatusText) != "source ebpf" ]]; then
        echo "without $capability, the probes do not load"
    else
        tracker reap --marker "UNTRACKED=$capability" || true
        is_live "$leaked"
        echo "without $capability, another user's process is not reaped"
    fi
    override
    reaps "UNTRACKED=$capability" "$leaked" scan
done

step "remove"
dpkg --remove process-tracker
not systemctl is-active --quiet tracker
none_attached() { (($(attached) == 0)); }
eventually none_attached
[[ ! -e $pins && ! -e /run/tracker && -e $config && -e /var/lib/tracker/state.db ]]

step "install again"
dpkg -i new.deb
holds '.pinned' tracker status --json

step "purge"
dpkg --purge process-tracker
eventually none_attached
[[ ! -e /etc/tracker && ! -e /var/lib/tracker ]]
[[ ! -L /etc/systemd/system/multi-user.target.wants/tracker.service ]]

# upgrades_under_a_job COMMAND...: the job, a keep, a pending reap and the history all outlast it.
upgrades_under_a_job() {
    local daemon hidden kept awaited
    leak TRACKER_JOB=past
    reaps TRACKER_JOB=past "$leaked" lineage
    leak TRACKER_JOB=running env -i
    hidden=$leaked
    leak TRACKER_JOB=running env TRACKER_KEEP=1 env -i
    kept=$leaked
    leak TRACKER_JOB=pending env -i
    sleep 3600 &
    awaited=$!
    holds '.outcome == "pending"' tracker reap --json --marker TRACKER_JOB=pending --when-exits "$awaited"
    daemon=$(property MainPID)

    "$@"
    daemon_replaced "$daemon"
    (($(attached) == probes))
    holds 'any(.reaps[]; .job.value == "past")' tracker history --json
    reaps TRACKER_JOB=running "$hidden" lineage
    is_live "$kept"
    is_live "$leaked"
    kill "$awaited" "$kept"
    eventually not is_live "$leaked"
}

step "upgrade from the .deb of release 0.1.0"
dpkg -i released.deb
if [[ $(property StatusText) == "source ebpf" ]]; then
    upgrades_under_a_job dpkg -i new.deb
else
    echo "NOT CHECKED under a job: the probes of that release do not load on this kernel"
    dpkg -i new.deb
    [[ $(property StatusText) == "source ebpf" ]]
fi
dpkg --purge process-tracker
eventually none_attached

step "install, upgrade and remove the .rpm"
# Debian's rpm knows of no installed package, not even of the one with /bin/sh.
rpm --install --force-debian --nodeps old.rpm
systemctl is-enabled --quiet tracker
rpm --verify --nodeps process-tracker
upgrades_under_a_job rpm --upgrade --force-debian --nodeps new.rpm
rpm --erase --force-debian process-tracker
not systemctl is-active --quiet tracker
eventually none_attached
[[ ! -e $pins && ! -e /usr/bin/tracker && ! -L /etc/systemd/system/multi-user.target.wants/tracker.service ]]

step "passed"
