/* Checks that shared mappings of one file are sequentially consistent between directories that show the same files.
 *
 * It takes no locks. What each process has finished is noted in memory that no mount touches, and compared with what
 * the others see in the file. Send the output to a file, as a hung mount leaves children that cannot be killed.
 */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const char USAGE[] = "usage: litmus [-s SECONDS] [-p PROCESSES] [-n NOISE] KIND DIR DIR...\n"
			    "\n"
			    "  -s  how long to run; the default is 5. SIGINT or a violation ends the run\n"
			    "  -p  workers for each DIR; the default is 2\n"
			    "\n"
			    "KIND is one of:\n"
			    "  add   fetch-add on counters, and stores to private bytes beside them\n"
			    "  mp    message passing: data in one page, then a flag in another\n"
			    "  sb    store buffering: Dekker's mutual exclusion\n"
			    "  file  pwrite to another, growing file, then a flag in the mapping\n"
			    "  size  one worker grows the file and says so in it; the rest touch the new page\n"
			    "\n"
			    "Each letter of NOISE adds a process for each DIR, which:\n"
			    "  s     spins on a counter\n"
			    "  p     pages the file out\n"
			    "  g     grows and shrinks the file; not with the kind size\n"
			    "  o     opens, maps, stores, unmaps and closes\n"
			    "  k     kills children while they fault\n"
			    "\n"
			    "The exit status is 1 for a violation or an error, 2 for a hang and 3 for starvation.\n";

static const char MAPPED_NAME[] = "litmus-shm";

enum status { PASSED, FAILED, HUNG, STARVED, MISUSED = 64 };

enum {
	PAGE_BYTES = 4096,
	PAGES = 8,
	LAST_PAGE = PAGES - 1,
	MOST_PAGES = 16000, /* that the kind "size" grows the file to */
	MOST_WORKERS = 64,
	MOST_CHILDREN = 256,
	MOST_REPORTS = 3,
	PATIENCE_SECONDS = 20,
};

typedef _Atomic uint64_t word;

/* Every page of the mapped file. */
struct page {
	_Alignas(PAGE_BYTES) word counter; /* in the first page */
	word spread_counter;
	word visits; /* in the last page, by the noise "o" */
	word victims_counter;
	word added_pages; /* in the first page */
	word slots[MOST_WORKERS];
	volatile unsigned char own_bytes[MOST_WORKERS];
};

/* Memory that is truly shared. */
struct oracle {
	atomic_bool stop;
	word violations;
	word visits;
	word added_pages;
	word rounds[MOST_WORKERS];
	atomic_bool inside[MOST_WORKERS];
};

/* One process's view of the files. Worker number N is on host N modulo the number of hosts. */
struct view {
	int host;
	int id;
	int peer; /* a worker on the next host */
	int fd;
	struct page *pages;
	int own_data;
	int peer_data;
	uint64_t last_seen;
};

struct kind {
	const char *name;
	void (*round)(struct view *view, uint64_t round);
};

struct noise {
	char letter;
	void (*step)(struct view *view);
};

static struct oracle *oracle;
static char **directories;
static int host_count;
static int worker_count;
static pid_t children[MOST_CHILDREN]; /* 0 once reaped */
static int child_count;
static volatile sig_atomic_t interrupted;

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int random_below(int limit)
{
	return (int)(random() % limit);
}

static void violation(const char *what, uint64_t seen, uint64_t wanted)
{
	if (oracle->violations++ < MOST_REPORTS)
		printf("VIOLATION %s: %" PRIu64 " against %" PRIu64 "\n", what, seen, wanted);
}

static void expect_equal(const char *what, uint64_t seen, uint64_t wanted)
{
	if (seen != wanted)
		violation(what, seen, wanted);
}

static void expect_at_least(const char *what, uint64_t seen, uint64_t wanted)
{
	if (seen < wanted)
		violation(what, seen, wanted);
}

static int open_on(int host, const char *name, int flags)
{
	char path[PATH_MAX];
	snprintf(path, sizeof(path), "%s/%s", directories[host], name);
	int fd = open(path, O_RDWR | flags, 0644);
	if (fd < 0)
		err(FAILED, "open %s", path);
	return fd;
}

static int open_data(int host, int worker, int flags)
{
	char name[32];
	snprintf(name, sizeof(name), "litmus-data%d", worker);
	return open_on(host, name, flags);
}

static void close_or_fail(int fd)
{
	if (close(fd) < 0)
		err(FAILED, "close");
}

static void resize(int fd, off_t pages)
{
	if (ftruncate(fd, pages * PAGE_BYTES) < 0)
		err(FAILED, "ftruncate");
}

static void write_end_of_page(int fd, off_t page)
{
	if (pwrite(fd, "", 1, (page + 1) * PAGE_BYTES - 1) != 1)
		err(FAILED, "pwrite");
}

static void write_word(int fd, uint64_t index, uint64_t value)
{
	if (pwrite(fd, &value, sizeof(value), (off_t)(index * sizeof(value))) != sizeof(value))
		err(FAILED, "pwrite");
}

/* Past the end of the file, it is 0. */
static uint64_t read_word(int fd, uint64_t index)
{
	uint64_t value = 0;
	if (pread(fd, &value, sizeof(value), (off_t)(index * sizeof(value))) < 0)
		err(FAILED, "pread");
	return value;
}

static uint64_t size_of(int fd)
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		err(FAILED, "fstat");
	return status.st_size;
}

static struct view map_on(int host)
{
	struct view view = { .host = host, .fd = open_on(host, MAPPED_NAME, 0) };
	view.pages = mmap(NULL, MOST_PAGES * sizeof(struct page), PROT_READ | PROT_WRITE, MAP_SHARED, view.fd, 0);
	if (view.pages == MAP_FAILED)
		err(FAILED, "mmap");
	return view;
}

static void unmap(struct view *view)
{
	munmap(view->pages, MOST_PAGES * sizeof(struct page));
	close_or_fail(view->fd);
}

/* The kinds. Rounds count from 1. */

static void add_round(struct view *view, uint64_t round)
{
	struct page *first = view->pages;
	uint64_t finished = oracle->rounds[view->peer] + round - 1;
	expect_at_least("a counter lacks finished additions", first->counter++, finished);
	view->pages[random_below(PAGES)].spread_counter++;
	expect_equal("a private byte changed", first->own_bytes[view->id], (unsigned char)(round - 1));
	first->own_bytes[view->id] = (unsigned char)round;
}

/* Half the workers have their data before their flag in the file, and half after it. */
static word *data_of(const struct view *view, int worker)
{
	return &view->pages[worker / host_count % 2 ? 0 : LAST_PAGE].slots[worker];
}

static word *flag_of(const struct view *view, int worker)
{
	return &view->pages[worker / host_count % 2 ? LAST_PAGE : 0].slots[worker];
}

static uint64_t read_peers_flag(const struct view *view)
{
	uint64_t finished = oracle->rounds[view->peer];
	uint64_t flag = *flag_of(view, view->peer);
	expect_at_least("a flag is older than a finished store", flag, finished);
	return flag;
}

static void message_round(struct view *view, uint64_t round)
{
	*data_of(view, view->id) = round;
	*flag_of(view, view->id) = round;
	uint64_t flag = read_peers_flag(view);
	expect_at_least("data is older than its flag", *data_of(view, view->peer), flag);
}

static word *intent_of(const struct view *view, int worker)
{
	return &view->pages[worker % host_count * LAST_PAGE / (host_count - 1)].slots[worker];
}

/* One worker of each host makes a group. Each raises its flag, and enters if those of the others are down. */
static void dekker_round(struct view *view, uint64_t round)
{
	int first = view->id - view->host;
	int end = first + host_count;
	bool may_enter = true;

	*intent_of(view, view->id) = 1;
	for (int other = first; other < end; other++)
		if (other != view->id && *intent_of(view, other))
			may_enter = false;
	if (may_enter) {
		oracle->inside[view->id] = true;
		for (int other = first; other < end; other++)
			if (other != view->id && oracle->inside[other])
				violation("two workers are inside", view->id, other);
		oracle->inside[view->id] = false;
	}
	*intent_of(view, view->id) = 0;
}

static void file_round(struct view *view, uint64_t round)
{
	if (round == 1) {
		view->own_data = open_data(view->host, view->id, 0);
		view->peer_data = open_data(view->host, view->peer, 0);
	}
	write_word(view->own_data, 0, round);
	write_word(view->own_data, round, round);
	*flag_of(view, view->id) = round;

	uint64_t flag = read_peers_flag(view);
	if (flag == view->last_seen)
		return;
	view->last_seen = flag;
	expect_at_least("overwritten data is older than its flag", read_word(view->peer_data, 0), flag);
	expect_equal("appended data is wrong or missing", read_word(view->peer_data, flag), flag);
}

static void add_page(struct view *view)
{
	uint64_t added = view->pages->added_pages;
	if (PAGES + added < MOST_PAGES) {
		write_end_of_page(view->fd, (off_t)(PAGES + added));
		view->pages->added_pages = added + 1;
		oracle->added_pages = added + 1;
	}
	usleep(1000);
}

/* As SQLite does: fstat, and then touch the page. A size that is stale in the kernel gives SIGBUS. */
static void touch_added_page(struct view *view)
{
	uint64_t finished = oracle->added_pages;
	uint64_t added = view->pages->added_pages;
	expect_at_least("a count of pages is older than a finished store", added, finished);
	if (added == view->last_seen)
		return;
	view->last_seen = added;
	uint64_t pages = size_of(view->fd) / PAGE_BYTES;
	if (pages < PAGES + added)
		violation("fstat shows too few pages", pages, PAGES + added);
	else
		expect_equal("a new page is not empty", view->pages[LAST_PAGE + added].counter, 0);
}

static void size_round(struct view *view, uint64_t round)
{
	if (view->id == 0)
		add_page(view);
	else
		touch_added_page(view);
}

static const struct kind KINDS[] = {
	{ "add", add_round },	{ "mp", message_round }, { "sb", dekker_round },
	{ "file", file_round }, { "size", size_round },	 { NULL, NULL },
};

/* The noises. */

static void spin(struct view *view)
{
	uint64_t value = view->pages->counter;
	expect_at_least("a counter went back", value, view->last_seen);
	view->last_seen = value;
}

static void page_out(struct view *view)
{
	(void)atomic_load(&view->pages[random_below(PAGES)].counter);
	if (random_below(2) && msync(view->pages, PAGES * sizeof(struct page), MS_SYNC) < 0)
		err(FAILED, "msync");
	madvise(view->pages, PAGES * sizeof(struct page), MADV_PAGEOUT);
	posix_fadvise(view->fd, 0, 0, random_below(4) ? POSIX_FADV_DONTNEED : POSIX_FADV_WILLNEED);
}

static void grow_or_shrink(struct view *view)
{
	int pages = PAGES + random_below(PAGES);
	expect_at_least("fstat shows too few pages", size_of(view->fd) / PAGE_BYTES, PAGES);
	if (random_below(2))
		resize(view->fd, pages);
	else
		write_end_of_page(view->fd, pages);
}

static void visit(struct view *view)
{
	struct view visitor = map_on(view->host);
	visitor.pages[LAST_PAGE].visits++;
	oracle->visits++;
	unmap(&visitor);
}

static pid_t fork_or_fail(void)
{
	pid_t pid = fork();
	if (pid < 0)
		err(FAILED, "fork");
	return pid;
}

static void kill_a_child(struct view *view)
{
	pid_t victim = fork_or_fail();
	if (victim == 0) {
		for (;;)
			view->pages[random_below(PAGES)].victims_counter++;
	}
	usleep(random_below(5000));
	kill(victim, SIGKILL);
	int status = 0;
	waitpid(victim, &status, 0);
	expect_equal("a child died of another signal", WTERMSIG(status), SIGKILL);
}

static const struct noise NOISES[] = {
	{ 's', spin }, { 'p', page_out }, { 'g', grow_or_shrink }, { 'o', visit }, { 'k', kill_a_child }, { 0, NULL },
};

/* The processes. Each child exits with its dirty pages mapped. */

static bool start_child(void)
{
	pid_t pid = fork_or_fail();
	children[child_count++] = pid;
	srandom(child_count);
	return pid == 0;
}

static void start_worker(const struct kind *kind, int id)
{
	if (!start_child())
		return;
	struct view view = map_on(id % host_count);
	view.id = id;
	view.peer = id - view.host + (view.host + 1) % host_count;
	for (uint64_t round = 1; !oracle->stop; round++) {
		kind->round(&view, round);
		oracle->rounds[id] = round;
	}
	_exit(PASSED);
}

static void start_noise(const struct noise *noise, int host)
{
	if (!start_child())
		return;
	struct view view = noise->step == visit ? (struct view){ .host = host } : map_on(host);
	while (!oracle->stop) {
		noise->step(&view);
		if (noise->step != spin)
			usleep(random_below(2000));
	}
	_exit(PASSED);
}

/* Returns how many are left. */
static int reap_children(void)
{
	int left = 0;
	for (int i = 0; i < child_count; i++) {
		int status = 0;
		if (children[i] && waitpid(children[i], &status, WNOHANG) > 0)
			children[i] = 0;
		if (status != 0 && oracle->violations++ < MOST_REPORTS)
			printf("ERROR a child ended with %s\n",
			       WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "a failed call");
		left += children[i] != 0;
	}
	return left;
}

static void note_interrupt(int number)
{
	interrupted = true;
}

static bool ends_early(void)
{
	return interrupted || oracle->violations;
}

static void watch_for(double seconds)
{
	double end = now() + seconds;
	while (now() < end && !ends_early()) {
		usleep(10000);
		reap_children();
	}
}

/* Whether each worker finishes a round in the second half. On a slow machine, that half is drawn out. */
static bool all_make_progress(double seconds)
{
	uint64_t halfway[MOST_WORKERS] = { 0 };
	watch_for(seconds / 2);
	for (int id = 0; id < worker_count && !interrupted; id++)
		halfway[id] = oracle->rounds[id];
	watch_for(seconds / 2);

	double deadline = now() + PATIENCE_SECONDS;
	for (int id = 0; id < worker_count; id++) {
		while (oracle->rounds[id] == halfway[id]) {
			if (ends_early() || now() > deadline)
				return false;
			watch_for(0.01);
		}
	}
	return true;
}

static void stop_children(void)
{
	double deadline = now() + PATIENCE_SECONDS;
	oracle->stop = true;
	while (reap_children() > 0 && now() < deadline)
		usleep(10000);
	int left = reap_children();
	if (left == 0)
		return;
	for (int i = 0; i < child_count; i++)
		if (children[i])
			kill(children[i], SIGKILL);
	printf("HANG of %d processes\n", left);
	exit(HUNG);
}

static void make_files(const struct kind *kind)
{
	int fd = open_on(0, MAPPED_NAME, O_CREAT);
	resize(fd, 0);
	resize(fd, PAGES);
	close_or_fail(fd);
	for (int id = 0; kind->round == file_round && id < worker_count; id++)
		close_or_fail(open_data(id % host_count, id, O_CREAT | O_TRUNC));
}

static void check_totals(const struct kind *kind, int host, uint64_t rounds)
{
	struct view view = map_on(host);
	if (kind->round == add_round) {
		uint64_t spread = 0;
		for (int page = 0; page < PAGES; page++)
			spread += view.pages[page].spread_counter;
		expect_equal("the counter's total", view.pages->counter, rounds);
		expect_equal("the spread counters' total", spread, rounds);
	}
	expect_equal("stores before munmap", view.pages[LAST_PAGE].visits, oracle->visits);
	unmap(&view);
}

static enum status conclude(const struct kind *kind, bool progress)
{
	uint64_t total = 0;
	uint64_t fewest = UINT64_MAX;
	for (int id = 0; id < worker_count; id++) {
		total += oracle->rounds[id];
		if (oracle->rounds[id] < fewest)
			fewest = oracle->rounds[id];
	}
	for (int host = 0; host < host_count && !oracle->violations; host++)
		check_totals(kind, host, total);

	static const char *const VERDICTS[] = { [PASSED] = "ok", [FAILED] = "FAIL", [STARVED] = "STARVED" };
	enum status status = progress ? PASSED : STARVED;
	if (oracle->violations)
		status = FAILED;
	printf("%s %s: %" PRIu64 " rounds, %" PRIu64 " by the slowest worker\n", VERDICTS[status], kind->name, total,
	       fewest);
	return status;
}

/* The command line. */

struct plan {
	const struct kind *kind;
	const char *noises;
	double seconds;
};

static _Noreturn void misused(void)
{
	fputs(USAGE, stderr);
	exit(MISUSED);
}

static const struct kind *kind_named(const char *name)
{
	for (const struct kind *kind = KINDS; kind->name; kind++)
		if (strcmp(kind->name, name) == 0)
			return kind;
	misused();
}

static const struct noise *noise_named(char letter)
{
	for (const struct noise *noise = NOISES; noise->letter; noise++)
		if (noise->letter == letter)
			return noise;
	misused();
}

static double parse_number(const char *text, double most)
{
	char *end;
	double value = strtod(text, &end);
	if (*end || !(value > 0 && value <= most))
		misused();
	return value;
}

static struct plan parse_arguments(int argc, char **argv)
{
	struct plan plan = { .noises = "", .seconds = 5 };
	int workers_each = 2;
	int flag;
	while ((flag = getopt(argc, argv, "s:p:n:")) != -1) {
		if (flag == 's')
			plan.seconds = parse_number(optarg, INT_MAX);
		else if (flag == 'p')
			workers_each = (int)parse_number(optarg, MOST_WORKERS);
		else if (flag == 'n')
			plan.noises = optarg;
		else
			misused();
	}
	host_count = argc - optind - 1;
	worker_count = workers_each * host_count;
	if (host_count < 2 || worker_count < 2 || worker_count > MOST_WORKERS)
		misused();
	if (worker_count + strlen(plan.noises) * host_count > MOST_CHILDREN)
		misused();
	directories = argv + optind + 1;
	plan.kind = kind_named(argv[optind]);
	for (const char *letter = plan.noises; *letter; letter++)
		if (noise_named(*letter)->step == grow_or_shrink && plan.kind->round == size_round)
			misused();
	return plan;
}

int main(int argc, char **argv)
{
	struct plan plan = parse_arguments(argc, argv);
	setbuf(stdout, NULL);
	oracle = mmap(NULL, sizeof(*oracle), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (oracle == MAP_FAILED)
		err(FAILED, "mmap");

	signal(SIGINT, note_interrupt);
	make_files(plan.kind);
	for (int id = 0; id < worker_count; id++)
		start_worker(plan.kind, id);
	for (const char *letter = plan.noises; *letter; letter++)
		for (int host = 0; host < host_count; host++)
			start_noise(noise_named(*letter), host);
	bool progress = all_make_progress(plan.seconds);
	stop_children();
	return conclude(plan.kind, progress);
}
