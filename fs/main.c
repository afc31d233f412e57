/* latchfs: checks everything that could make a mount unsafe, mounts, and handles signals until it ends. */
#include "core/timing.h"
#include "fs/backing/root.h"
#include "fs/cli/arguments.h"
#include "fs/cli/daemonize.h"
#include "fs/cli/remount.h"
#include "fs/cli/settings.h"
#include "fs/cli/volume.h"
#include "fs/fuse/given_device.h"
#include "support/clock.h"
#include "support/id.h"
#include "support/keyring.h"
#include "support/path.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sodium.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SERVER_RETRY_MS = 250, BACKGROUND_PATIENCE_MS = 1000 };

/* Once a thread has started, only `failed` changes, and what a remount changes in `config` and `settings`. */
struct program {
	struct arguments arguments;
	int caller; /* see daemonize_fork; -1 in the foreground */
	char key_file[PATH_MAX], ca_file[PATH_MAX], host[HOST_NAME_MAX + 1];
	uint64_t service;
	struct places places;
	struct found_marker found;
	struct backing_root root;
	char *kernel_options;
	struct filesystem_config config;
	struct settings settings;
	struct filesystem *filesystem;
	atomic_bool failed;
};

static int failure(int r, const char *action, const char *object)
{
	log_error("cannot %s %s: %s", action, object, strerror(-r));
	return r;
}

static int enter_namespace(const char *name)
{
	char path[PATH_MAX];
	snprintf(path, sizeof path, name[strspn(name, "0123456789")] ? "%s" : "/proc/%s/ns/mnt", name);
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	int r = fd < 0 || setns(fd, CLONE_NEWNS) < 0 ? -errno : 0;
	if (fd >= 0)
		close(fd);
	return r < 0 ? failure(r, "enter the mount namespace", path) : 0;
}

/* A closed standard stream would be taken by the next file opened, which the log would then write to. */
static int fill_standard_streams(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
			return failure(-errno, "open", "/dev/null");
	return 0;
}

/* Killing the daemon would free little, and cost every program on the mount its locks. A container may refuse. */
static void shield_from_oom_killer(void)
{
	int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
	if (fd < 0 || dprintf(fd, "-1000") < 0)
		log_debug("the OOM killer may choose this daemon: %s", strerror(errno));
	if (fd >= 0)
		close(fd);
}

static int prepare_process(struct program *program)
{
	const struct arguments *arguments = &program->arguments;
	struct rlimit files;
	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	prctl(PR_SET_NAME, "latchfs"); /* for ps, whichever helper name started it */
	umask(0);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	signal(SIGHUP, SIG_IGN); /* until there is a thread to take it */
	int r = fill_standard_streams();
	if (r == 0 && arguments->namespace)
		r = enter_namespace(arguments->namespace);
	if (r < 0)
		return r;
	if (!arguments->foreground && !arguments->dry_run) {
		program->caller = daemonize_fork(given_device_number(arguments->mountpoint));
		if (program->caller < 0)
			return failure(program->caller, "start", "the daemon");
	}
	/* The first thread: setns(2) refuses a process that has one, and fork(2) would leave it behind. */
	r = log_start(LOG_TO_STDERR);
	return r < 0 ? failure(r, "start", "the log's thread") : 0;
}

/* Both files are read again later, from another working directory. */
static int load_credentials(struct program *program)
{
	const struct options *options = &program->arguments.options;
	if (options->ca_file) {
		int r = access(options->ca_file, R_OK) < 0 ? -errno
							   : path_make_absolute(options->ca_file, program->ca_file);
		if (r < 0)
			return failure(r, "read the cafile", options->ca_file);
		program->config.transport.ca_file = program->ca_file;
	}
	keyring_note_groups(); /* with allow_other they are dropped, and a remount may bring the first key file */
	if (!options->key_file)
		return 0;
	char error[ERROR_BYTES];
	int r = path_make_absolute(options->key_file, program->key_file);
	if (r < 0)
		return failure(r, "read the keyfile", options->key_file);
	r = keyring_open(program->key_file, &program->config.transport.keys, error);
	if (r < 0)
		log_error("%s", error);
	program->config.key_file = program->key_file;
	return r;
}

static int64_t patience_for_server(const struct options *options)
{
	return options->connects_in_background ? earlier(options->timeout_ms, BACKGROUND_PATIENCE_MS)
					       : options->timeout_ms;
}

/* With connect=background, a server that is away leaves the service 0. One that refuses still fails the mount. */
static int identify_service(struct program *program)
{
	const struct options *options = &program->arguments.options;
	int64_t deadline = clock_now_ms() + options->startwait_ms;
	char error[ERROR_BYTES];
	for (bool first = true;; first = false) {
		int r = lock_client_identify(options->servers, options->server_count, &program->config.transport,
					     patience_for_server(options), &program->service, error);
		if (r == 0)
			return 0;
		bool is_late = clock_now_ms() >= deadline;
		if (r != -EACCES && is_late && options->connects_in_background) {
			log_warning("mounting without a lock server, so no lock is granted until one answers: %s",
				    error);
			return 0;
		}
		if (r == -EACCES || is_late) {
			log_error("%s", error);
			return r;
		}
		if (first)
			log_warning("waiting up to %g s for a server: %s", options->startwait_ms / 1000.0, error);
		if (!daemonize_pause(program->caller, SERVER_RETRY_MS))
			return -ECANCELED;
	}
}

static struct session_config session_config_of(const struct program *program)
{
	const struct options *options = &program->arguments.options;
	bool has_local_inodes = program->places.backing.family == BACKING_LOCAL && !program->found.marker.path_keys;
	return (struct session_config){
		.local = options->local,
		.servers = options->servers,
		.server_count = options->server_count,
		.service = program->found.marker.service,
		.introduction = {
			.host = options->hostname ? options->hostname : program->host,
			.mountpoint = program->places.mountpoint,
			.volume = program->found.marker.volume,
			.release = LATCHFS_VERSION,
			.marker_inode = program->found.marker.path_keys ? 0 : program->found.inode,
			.ignores_case = program->found.marker.path_keys && program->places.backing.ignores_case,
			.kernel = has_local_inodes ? id_of_boot() : 0,
		},
		.timeout_ms = options->timeout_ms,
		.maxwait_ms = options->maxwait_ms,
		.backoff_min_ms = options->backoff_min_ms,
		.backoff_max_ms = options->backoff_max_ms,
		.poll = options->poll,
		.delegate = options->delegate,
	};
}

static int configure(struct program *program)
{
	const struct options *options = &program->arguments.options;
	const struct places *places = &program->places;
	struct filesystem_config *config = &program->config;
	if (gethostname(program->host, sizeof program->host) < 0)
		return failure(-errno, "read", "the host name");
	program->kernel_options = options_for_kernel(options, places->backing_path);
	if (!program->kernel_options)
		return failure(-ENOMEM, "mount", places->mountpoint);
	config->root = &program->root;
	config->backing_path = places->backing_path;
	config->mountpoint = places->mountpoint;
	if (given_device_number(program->arguments.mountpoint) >= 0)
		config->given_device = program->arguments.mountpoint;
	config->backing = &places->backing;
	config->marker = &program->found;
	config->volume = program->found.marker.volume;
	config->subdirectory = places->backing_path + strlen(program->found.root);
	config->keys = program->found.marker.path_keys ? KEYS_PATH : KEYS_INODE;
	config->marker_device = program->found.device;
	config->attr_timeout_ms = options->attr_timeout_ms;
	config->write_delay_ms = options->write_delay_ms;
	config->cache_files = options->cache_files;
	config->onlost = options->onlost;
	config->onehost = options->onehost;
	config->onehost_is_given = options->onehost_is_given;
	config->coherent = options->coherent;
	config->allow_other = options->allow_other;
	config->noatime = options->noatime;
	config->nosymfollow = options->nosymfollow;
	config->syncs_directories = options->dirsync || options->sync;
	config->logs_to_syslog = options->syslog || !program->arguments.foreground;
	config->connects_in_background = options->connects_in_background;
	config->connect_wait_ms = program->service || options->local ? patience_for_server(options) : 0;
	config->kernel_options = program->kernel_options;
	config->session = session_config_of(program);
	if (settings_start(&program->settings, options, config) < 0)
		return failure(-ENOMEM, "mount", places->mountpoint);
	return chdir("/") < 0 ? failure(-errno, "enter", "/") : 0;
}

static int hand_over_backing(struct program *program)
{
	struct places *places = &program->places;
	struct root_directory *directory;
	int r = root_directory_new(places->backing_fd, program->found.root, &directory);
	places->backing_fd = -1;
	if (r < 0)
		return failure(r, "open the backing", places->backing_path);
	backing_root_init(&program->root, directory);
	return 0;
}

/* The server comes first: a dead mount that covers its backing is not cleared for a mount that cannot start. */
static int prepare_mount(struct program *program)
{
	const struct arguments *arguments = &program->arguments;
	int r = arguments->options.local ? 0 : identify_service(program);
	if (r == 0)
		r = preflight_open(arguments->backing, arguments->mountpoint, &program->places);
	if (r == 0)
		r = volume_open(&program->places, &arguments->options, program->service, &program->config.transport,
				&program->found);
	if (r == 0)
		r = hand_over_backing(program);
	if (r < 0)
		return r;
	struct backing_advice advice;
	backing_advise(&program->places.backing, &advice);
	if (advice.fitness != FITNESS_GOOD && !arguments->options.local)
		log_warning("%s: %s", program->places.backing_path, advice.text);
	return configure(program);
}

static void reload_keys(struct program *program)
{
	char error[ERROR_BYTES];
	struct keyring *keys = transport_keys(&program->config.transport);
	if (!keys)
		log_info("SIGHUP: there is no key file to reload");
	else if (keyring_reload(keys, error) < 0)
		log_error("keeping the old keys: %s", error);
	else
		log_info("reloaded the keys from %s", program->config.key_file);
}

static sigset_t handled_signals(void)
{
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	return signals;
}

static void *take_signals(void *context)
{
	struct program *program = context;
	sigset_t signals = handled_signals();
	int number;
	while (sigwait(&signals, &number) == 0 && number == SIGHUP)
		reload_keys(program);
	filesystem_stop(program->filesystem);
	return NULL;
}

static void announce(void *context)
{
	struct program *program = context;
	const struct arguments *arguments = &program->arguments;
	const struct filesystem_config *config = &program->config;
	/* This flushes the lines for stderr, before that becomes /dev/null and the caller returns. */
	int r = log_start(config->logs_to_syslog ? LOG_TO_SYSLOG : LOG_TO_STDERR);
	log_set_level(arguments->options.log_level);
	if (r == 0 && arguments->verbose)
		dprintf(STDOUT_FILENO, "latchfs: mounted volume %s\n", config->volume);
	if (r == 0 && !arguments->foreground)
		r = daemonize_detach(program->caller);
	if (r < 0) {
		failure(r, "report the mount of", config->mountpoint);
		program->failed = true;
		filesystem_stop(program->filesystem);
		return;
	}
	log_info("mounted %s on %s: volume %s, %s keys", config->backing_path, config->mountpoint, config->volume,
		 config->keys == KEYS_PATH ? "path" : "inode");
}

static int serve(struct program *program)
{
	pthread_t signal_thread;
	int r = -pthread_create(&signal_thread, NULL, take_signals, program);
	if (r < 0)
		return failure(r, "start", "a thread");
	r = filesystem_serve(program->filesystem, announce, program);
	/* NOLINTNEXTLINE(bugprone-bad-signal-to-kill-thread): the thread takes it with sigwait */
	pthread_kill(signal_thread, SIGTERM);
	pthread_join(signal_thread, NULL);
	return r < 0 ? failure(r, "serve", program->places.mountpoint) : 0;
}

static int mount_and_serve(struct program *program)
{
	sigset_t signals = handled_signals();
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	signal(SIGHUP, SIG_DFL);
	if (geteuid() == 0)
		shield_from_oom_killer();
	char error[ERROR_BYTES];
	int r = filesystem_mount(&program->config, &program->filesystem, error);
	if (r < 0) {
		log_error("%s", error);
		return r;
	}
	r = serve(program);
	filesystem_free(program->filesystem);
	log_info("stopped serving %s", program->places.mountpoint);
	return r;
}

static int run_remount(const struct arguments *arguments)
{
	signal(SIGCHLD, SIG_DFL);
	if (fill_standard_streams() < 0)
		return EXIT_SYSTEM;
	if (arguments->namespace && enter_namespace(arguments->namespace) < 0)
		return EXIT_SYSTEM;
	return remount_run(arguments);
}

static int run(struct program *program)
{
	const struct arguments *arguments = &program->arguments;
	if (arguments->options.remount)
		return run_remount(arguments);
	/* Whoever runs mount(8) wants to hear only of trouble. */
	bool quiet = !arguments->foreground && !arguments->verbose && arguments->options.log_level == LEVEL_INFO;
	log_set_level(quiet ? LEVEL_WARNING : arguments->options.log_level);
	if (prepare_process(program) < 0)
		return EXIT_SYSTEM;
	if (sodium_init() < 0 || transport_global_init() < 0) {
		log_error("cannot set up libsodium and libcurl");
		return EXIT_SYSTEM;
	}
	if (load_credentials(program) < 0)
		return EXIT_MOUNT_FAILED;
	if (arguments->dry_run)
		return EXIT_SUCCESS;
	if (prepare_mount(program) < 0 || mount_and_serve(program) < 0 || program->failed)
		return EXIT_MOUNT_FAILED;
	return EXIT_SUCCESS;
}

int main(int count, char **words)
{
	struct program program = { .caller = -1, .places.backing_fd = -1 };
	/* Workers come and go. With an arena for each, the memory of forgotten files would not be used again. */
	(void)mallopt(M_ARENA_MAX, 1); /* a sanitizer's allocator has none */
	log_open_queued("latchfs");
	int r = arguments_parse(count, words, &program.arguments);
	int status = r == 0 ? run(&program) : r == ARGUMENTS_ANSWERED ? EXIT_SUCCESS : EXIT_USAGE;
	if (program.places.backing_fd >= 0)
		close(program.places.backing_fd);
	backing_root_let_go(&program.root);
	keyring_free(transport_keys(&program.config.transport));
	settings_done(&program.settings);
	free(program.kernel_options);
	free(program.arguments.option_text);
	free(program.arguments.typed_options);
	log_flush();
	return status;
}
