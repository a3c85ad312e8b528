"""The installed units, with the shipped configuration or just another engine."""

import json
import os
import re
import shutil
import signal
import stat
from pathlib import Path

import pytest
from harness import TRACEPOINT, User, check_stream, parse_lines, until
from harness.stacks import check_stacks, of_type, shares
from service import CONFIG, LOG_DIR, RARE, SOCKET, STATE_DIR, command, ctl, spawn_ctl, user

PARANOID = Path("/proc/sys/kernel/perf_event_paranoid")
WORKLOAD = os.environ.get("HPCD_WORKLOAD")
# For tests to which the engine is nothing. Under emulation, a start on BPF takes many seconds.
any_engine = pytest.mark.engines("perf")


def sysctls():
    kernel = Path("/proc/sys/kernel")
    files = [*kernel.glob("perf_*"), *kernel.glob("*watchdog*"), kernel / "kptr_restrict"]
    files += [*Path("/proc/sys/fs/inotify").iterdir(), Path("/proc/sys/fs/nr_open")]
    files += Path("/proc/sys/net/core").glob("?mem_*")
    return {file: file.read_text() for file in files}


def counted_run(rig, events, *steps, **options):
    run = ctl(rig, "run", "-f", "json", "-e", events, "--", WORKLOAD, *steps, **options)
    return check_stream(parse_lines(run.err))


def verdicts(rig, status=0):
    findings = ctl(rig, "doctor", "-f", "json", status=status).records
    return {finding["check"]: finding["verdict"] for finding in findings}


def test_it_runs_as_its_own_user_and_keeps_its_files_private(service, rig):
    before = sysctls()
    service.start()
    own = user("hpcd")
    assert own.uid != 0
    assert f"Uid:\t{own.uid}\t{own.uid}\t" in Path(f"/proc/{service.pid()}/status").read_text()

    log, state = LOG_DIR / "hpcd.jsonl", STATE_DIR / "state.jsonl"
    until(lambda: state.exists() and log.read_text().endswith("\n"), "the state and the log")
    assert parse_lines(log.read_text())[0]["system"] is True
    for path, mode in {LOG_DIR: 0o750, log: 0o640, STATE_DIR: 0o700, state: 0o600}.items():
        found = path.stat()
        assert (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)) == (own.uid, own.gid, mode)
    assert "Permission denied" in rig.run("cat", log, user=user("alice"), status=1).err
    assert sysctls() == before


def test_the_units_are_valid_and_little_exposed():
    assert command("systemd-analyze", "verify", "--man=no", "hpcd.service", "hpcd.socket") == ""
    report = command("systemd-analyze", "security", "hpcd.service")
    assert float(re.search(r"exposure level for hpcd.service: ([\d.]+)", report)[1]) <= 3.0


def test_its_sandbox_lets_the_bpf_engine_run(service, rig):
    service.start()
    status = service.call("status")
    assert (status["engine"], status["bpf"]["meters"]) == ("bpf", 1), status
    complaints = service.journal("SYSLOG_IDENTIFIER=hpcd", *(f"PRIORITY={n}" for n in range(5)))
    assert [entry["MESSAGE"] for entry in complaints] == []


@any_engine
def test_its_sandbox_lets_it_read_a_users_command_that_has_exited(service, rig):
    service.start()
    script = "dd if=/dev/zero of=/dev/null bs=1001 count=7 status=none; :"
    summary = counted_run(rig, "task-clock", "exec", "sh", "-c", script, user=user("alice")).summary
    assert summary["measured"]["io.write_bytes"] == 7007
    assert "io.write_bytes" not in summary.get("measured_at_least", [])


def test_the_first_client_starts_it(service, rig):
    command("systemctl", "start", "hpcd.socket")
    assert service.show("ActiveState") == "inactive"
    status = json.loads(ctl(rig, "status", "-f", "json", user=user("alice")).out)
    assert (status["uid"], status["admin"]) == (user("alice").uid, False)
    assert status["pid"] == int(service.show("MainPID"))
    assert stat.S_IMODE(SOCKET.stat().st_mode) == 0o666


@any_engine
def test_the_watchdog_is_fed_and_replaces_a_hung_daemon(service):
    service.start()
    assert service.show("WatchdogUSec") == "2min"
    # A ping may wait for three quarters of this, and the rest must outlast any stall of the guest.
    service.override("WatchdogSec=10s", "LimitCORE=0")
    service.restart()
    pid = service.pid()
    pings = set()

    def pinged_thrice():
        pings.add(service.show("WatchdogTimestampMonotonic"))
        return len(pings) >= 3

    until(pinged_thrice, "watchdog pings")
    assert service.pid() == pid

    os.kill(pid, signal.SIGSTOP)
    until(lambda: not Path(f"/proc/{pid}").exists(), "systemd to end the hung daemon", 90)
    assert service.pid() != pid
    assert service.show("NRestarts") == "1"


@any_engine
def test_reload_takes_a_good_file_and_names_the_line_of_a_bad_one(service, rig):
    service.start()
    pid = service.pid()
    service.configure("job_cgroups = batch/%j")
    # A minimal image has no procps.
    command("mount", "--bind", "/dev/null", "/bin/kill")
    try:
        command("systemctl", "reload", "hpcd")
    finally:
        command("umount", "/bin/kill")
    assert service.call("status")["job_cgroups"] == ["batch/%j"]

    service.configure("job_cgroups = other/%j", "job_interval = soon")
    rig.run("systemctl", "reload", "hpcd", status=1)
    service.wait_for_message(f"{CONFIG}:{len(CONFIG.read_text().splitlines())}:")
    status = service.call("status")
    assert (status["pid"], status["job_cgroups"]) == (pid, ["batch/%j"])
    assert service.show("ActiveState") == "active"


@any_engine
def test_it_goes_on_without_what_does_not_fit_the_node(service, rig, cgroup):
    def unmet():
        return [item["key"] for item in service.call("status")["unmet"]]

    folder = Path("/srv/hpcd-log")
    folder.mkdir(0o750)
    lines = (f"log_dir = {folder}", "admin_group = late", f"job_events = NOT_HERE,{RARE}")
    service.configure(*lines)
    check = (os.environ["HPCD"], "--check-config")
    try:
        assert "may not write to /srv/hpcd-log" in rig.run(*check, status=1).err
        service.start()
        assert unmet() == ["job_events", "admin_group", "log_dir"]
        assert service.wait_for_message("NOT_HERE")["PRIORITY"] == "3"
        ctl(rig, "job", "start", "j", "--cgroup", cgroup.name)
        rig.workload("gate", "rare=70", cgroup=cgroup).finish()
        ctl(rig, "job", "stop", "j")
        assert service.finished("j").totals == {"NOT_HERE": None, RARE: 70}
        command("systemctl", "reload", "hpcd")

        command("groupadd", "--gid", "59200", "late")
        until(lambda: "admin_group" not in unmet(), "the group to be found", 60)
        status = ctl(rig, "status", "-f", "json", user=User(59101, 59200))
        assert json.loads(status.out)["admin"] and service.show("NRestarts") == "0"

        service.configure(lines[0])
        service.override(f"ReadWritePaths={folder}")
        assert "run chown" in rig.run(*check, status=1).err
        shutil.chown(folder, "hpcd")
        assert rig.run(*check).err == ""
        service.restart()
        assert unmet() == []
        until((folder / "hpcd.jsonl").exists, "a log in the site's directory")

        service.configure(f"log_dir = {folder}/%H/log")
        assert rig.run(*check).err == ""
        service.restart()
        until((folder / os.uname().nodename / "log/hpcd.jsonl").exists, "a log by the host's name")
    finally:
        service.stop()
        shutil.rmtree(folder)
        rig.spawn("groupdel", "late").wait()


@any_engine
def test_its_sandbox_lets_it_read_a_path_in_the_callers_cgroup_namespace(service, rig, cgroup):
    service.start()
    watch = ("watch", "--cgroup", "/", "-e", "cs", "-n", 1, "-I", "10ms", "-f", "json")
    argv = ("unshare", "--cgroup", os.environ["HPCCTL"], "--socket", SOCKET, *watch)
    caller = rig.workload("gate", "exec", *argv, cgroup=cgroup)
    caller.finish()
    assert parse_lines(caller.out.removeprefix("ready\n"))[0]["cgroup"] == cgroup.name


@any_engine
def test_journal_entries_have_a_priority_and_name_their_job(service, rig):
    service.start()
    started = service.wait_for_message("listening on")
    assert (started["PRIORITY"], started["_TRANSPORT"]) == ("6", "journal")
    ctl(rig, "job", "start", "77")
    ctl(rig, "job", "stop", "77")
    warning = service.wait_for_message("never had a cgroup")
    assert (warning["PRIORITY"], warning["HPCD_JOB"]) == ("4", "77")


@any_engine
def test_it_counts_for_root_and_for_users_whom_the_kernel_shuts_out(service, rig):
    assert PARANOID.read_text() == "3\n"
    service.start()
    assert counted_run(rig, TRACEPOINT, "hits=1234").totals == {TRACEPOINT: 1234}
    stream = counted_run(rig, "page-faults", "faults=3000", user=user("alice"))
    assert stream.summary["complete"]
    assert 3000 <= stream.totals["page-faults"] < 3200


def test_doctor_finds_no_fault_and_notices_a_stopped_service(service, rig):
    assert verdicts(rig)["daemon"] == "warning"
    service.start()
    found = verdicts(rig)
    for check in ("daemon", "paranoid", "capabilities", "cgroups", "descriptors"):
        assert found[check] == "ok", found
    assert found["pmu"] == "warning"


@pytest.fixture
def paranoid():
    """Sets the guest's perf_event_paranoid for one test."""
    before = PARANOID.read_text()
    yield lambda level: PARANOID.write_text(str(level))
    PARANOID.write_text(before)


def test_its_sandbox_lets_it_hear_of_cpu_hotplug(service, rig):
    service.start()
    online = Path("/sys/devices/system/cpu/cpu1/online")
    watcher = spawn_ctl(rig, "watch", "--system", "-e", RARE, "-f", "json")
    watcher.wait_for('"type":"header"')
    try:
        online.write_text("0")
        until(lambda: service.call("status")["cpus"] == "0", "hpcd to miss CPU 1")
    finally:
        online.write_text("1")
    watcher.wait_for('"reason":"cpu-added"')
    rig.run(WORKLOAD, "pin=1", "rare=600")
    watcher.signal(signal.SIGINT)
    assert watcher.stream().totals == {RARE: 600}


@any_engine
def test_stacks_come_from_a_cpu_that_has_been_offline(service, rig):
    service.start()
    online = Path("/sys/devices/system/cpu/cpu1/online")
    options = ["-C", 1, "--stacks", "cpu-clock", "--stack-rate", 100, "-f", "json"]
    watcher = spawn_ctl(rig, "watch", "--system", "-e", "cs", "--no-unwind", *options)
    watcher.wait_for('"type":"header"')
    try:
        online.write_text("0")
        until(lambda: service.call("status")["cpus"] == "0", "hpcd to miss CPU 1")
    finally:
        online.write_text("1")
    watcher.wait_for('"reason":"cpu-added","stacks":true')
    busy = rig.run(WORKLOAD, "pin=1", "spin=300")
    watcher.signal(signal.SIGINT)
    assert busy.pid in {stack["pid"] for stack in check_stacks(watcher.stream())}


def start_without(service, *capabilities):
    dropped = " ".join(capabilities)
    service.override(f"AmbientCapabilities=~{dropped}", f"CapabilityBoundingSet=~{dropped}")
    CONFIG.write_text("engine = perf\n" if service.engine == "perf" else "")
    service.start()


def test_cap_sys_admin_is_needed_only_above_paranoid_2(service, paranoid, rig):
    start_without(service, "CAP_SYS_ADMIN")
    assert "CAP_SYS_ADMIN" in ctl(rig, "run", "--system", "--", "true", status=1).err
    assert verdicts(rig, status=1)["capabilities"] == "failure"

    paranoid(2)
    service.restart()
    assert verdicts(rig)["capabilities"] == "ok"
    assert counted_run(rig, TRACEPOINT, "hits=50").totals == {TRACEPOINT: 50}
    assert counted_run(rig, "page-faults", "faults=500", user=user("bob")).summary["complete"]


def test_cap_perfmon_is_needed_where_cap_sys_admin_is_dropped(service, paranoid, rig):
    paranoid(2)
    start_without(service, "CAP_SYS_ADMIN", "CAP_PERFMON")
    assert "CAP_PERFMON" in ctl(rig, "run", "--system", "--", "true", status=1).err


def test_cap_bpf_is_needed_only_for_the_bpf_engine(service, paranoid, rig, cgroup):
    def count(engine):
        ctl(rig, "job", "start", engine, "--cgroup", cgroup.name, "-e", RARE)
        rig.workload("gate", "rare=70", cgroup=cgroup).finish()
        summary = service.call("job.stop", job=engine)
        assert (summary["engine"], summary["totals"]) == (engine, {RARE: 70})

    paranoid(2)
    start_without(service, "CAP_SYS_ADMIN")
    count("bpf")
    service.stop()
    start_without(service, "CAP_SYS_ADMIN", "CAP_BPF")
    assert "CAP_BPF" in service.call("status")["engine_reason"]
    count("perf")


@any_engine
def test_cap_dac_read_search_is_needed_only_for_tracepoints(service, rig):
    start_without(service, "CAP_DAC_READ_SEARCH")
    assert "/sys/kernel/tracing" in ctl(rig, "run", "-e", TRACEPOINT, "--", "true", status=1).err
    assert counted_run(rig, "page-faults", "faults=500", user=user("bob")).summary["complete"]


@pytest.mark.parametrize("capable", [True, False])
@any_engine
def test_cap_sys_ptrace_is_needed_only_for_the_stacks_of_what_was_running(service, rig, capable):
    if capable:
        service.start()
    else:
        start_without(service, "CAP_SYS_PTRACE")
    bob = user("bob")
    workload = rig.workload("gate", "descend", "split=30000", user=bob)
    options = ["--pid", workload.pid, "--stacks", "cpu-clock", "--stack-rate", 200, "-f", "json"]
    watcher = spawn_ctl(rig, "watch", "--no-unwind", *options, user=bob)
    watcher.wait_for('"type":"header"')
    workload.finish()
    stream = watcher.stream()
    assert check_stacks(stream)
    missing = any("maps_missing" in task for task in of_type(stream.records, "task"))
    assert ("major" in shares(rig, stream.records)) != missing
    # Later kernels show a process's mappings to anybody who may sample it.
    assert not missing if capable else missing or os.environ["HPCD_GUEST"] != "debian12"


@any_engine
def test_a_misspelt_tracepoint_gets_a_suggestion_where_debugfs_is_mounted(service, rig):
    assert Path("/sys/kernel/debug/tracing/events").is_dir()
    service.start()
    said = ctl(rig, "run", "-e", f"{TRACEPOINT}d", "--", "true", status=1).err
    assert f"did you mean {TRACEPOINT}" in said
