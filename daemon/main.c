/* hpcd: holds performance counters and streams their samples. */
#include <getopt.h>
#include <stdio.h>

#include "daemon/base/journal.h"
#include "daemon/service.h"
#include "util/site_config.h"
#include "util/units.h"

#define EXIT_USAGE 2
#define GO_ON (-1)

static const char usage[] =
    "Usage: hpcd [OPTION]...\n"
    "Hold performance counters and stream their samples. Runs in the foreground.\n"
    "\n"
    "  --config FILE    read this and FILE.d, instead of " SITE_CONFIG "\n"
    "  --socket PATH    listen here\n"
    "  --state-dir DIR  keep saved state here\n"
    "  --log-dir DIR    write logs here\n"
    "  --engine NAME    how cgroups are counted: auto, perf or bpf\n"
    "  --check-config   check the configuration and exit\n"
    "  --reload PID     have that daemon reload it, and fail if it refuses\n"
    "  --help, --version\n"
    "\n"
    "Options override the file. SIGHUP reloads it.\n";

/* Returns an exit status, or GO_ON. */
static int parse_flags(int argc, char **argv, struct flags *flags)
{
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'},
        {"socket", required_argument, NULL, 's'},
        {"state-dir", required_argument, NULL, 'd'},
        {"log-dir", required_argument, NULL, 'l'},
        {"engine", required_argument, NULL, 'e'},
        {"check-config", no_argument, NULL, 'k'},
        {"private", required_argument, NULL, 'p'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {"reload", required_argument, NULL, 'r'},
        {0},
    };
    uint64_t number;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'c':
            flags->config = optarg;
            break;
        case 's':
            flags->socket = optarg;
            break;
        case 'd':
            flags->state_dir = optarg;
            break;
        case 'l':
            flags->log_dir = optarg;
            break;
        case 'e':
            flags->engine = optarg;
            if (streq(optarg, "auto") || streq(optarg, "perf") || streq(optarg, "bpf"))
                break;
            journal_error("--engine takes auto, perf or bpf");
            return EXIT_USAGE;
        case 'k':
            flags->check_config = true;
            break;
        case 'p':
            if (parse_count(optarg, &number) < 0 || number > INT_MAX) {
                journal_error("--private takes a descriptor's number");
                return EXIT_USAGE;
            }
            flags->private_fd = (int)number;
            break;
        case 'r':
            if (parse_count(optarg, &number) < 0 || number == 0 || number > INT_MAX) {
                journal_error("--reload takes the pid of a running hpcd");
                return EXIT_USAGE;
            }
            flags->reload = (pid_t)number;
            break;
        case 'h':
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        case 'V':
            puts("hpcd " PACKAGE_VERSION);
            return EXIT_SUCCESS;
        default:
            journal_error("see 'hpcd --help'");
            return EXIT_USAGE;
        }
    }
    if (optind == argc)
        return GO_ON;
    journal_error("unexpected argument '%s'; see 'hpcd --help'", argv[optind]);
    return EXIT_USAGE;
}

static int check(const struct flags *flags, struct error *error)
{
    AUTO_CONFIG struct config *config = NULL;
    int r = settings_load(flags, &config, error) ?: settings_check(flags, config, error);
    if (r == 0)
        puts("the configuration is valid");
    return r;
}

static int serve(const struct flags *flags, struct error *error)
{
    AUTO_CONFIG struct config *config = NULL;
    int r =
        settings_load(flags, &config, error) ?: settings_choose_directories(flags, config, error);
    if (r < 0)
        return r;
    CLEANUP(service_destroy) struct service service = {0};
    r = service_init(&service, flags, TAKE(config), error);
    settings_report_unmet(service.daemon.config);
    if (r == 0 && service.daemon.scheduler.engine.fell_back &&
        config_has(service.daemon.config, "engine"))
        journal_warning("the engine is perf, because %s", service.daemon.scheduler.engine.why.text);
    if (r == 0 && flags->private_fd < 0)
        affinity_start(&service.daemon.jobs);
    r = r ?: service_run(&service, error);
    if (r < 0 && service_is_stuck(&service)) {
        journal_error("%s", error->text);
        _exit(EXIT_FAILURE);
    }
    return r;
}

int main(int argc, char **argv)
{
    struct flags flags = {.private_fd = -1};
    int status = parse_flags(argc, argv, &flags);
    if (status != GO_ON)
        return status;

    struct error error;
    int r = flags.check_config ? check(&flags, &error)
            : flags.reload     ? settings_ask_reload(flags.reload, &error)
                               : serve(&flags, &error);
    if (r < 0)
        journal_error("%s", error.text);
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
