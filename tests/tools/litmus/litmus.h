/* What the parts of litmus share. main.c says what it does. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define MAPPED_NAME "litmus-shm"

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
	bool resizes; /* the mapped file; not beside a noise that does too */
};

struct noise {
	char letter;
	void (*step)(struct view *view);
	bool resizes;
	bool maps_at_each_step;
	bool never_pauses;
};

/* Set before the first child starts. */
extern struct oracle *oracle;
extern char **directories;
extern int host_count;
extern int worker_count;

/* checked.c. A call that fails ends the process. */
int random_below(int limit);
void violation(const char *what, uint64_t seen, uint64_t wanted);
void expect_equal(const char *what, uint64_t seen, uint64_t wanted);
void expect_at_least(const char *what, uint64_t seen, uint64_t wanted);
pid_t fork_or_fail(void);
int open_on(int host, const char *name, int flags);
int open_data(int host, int worker, int flags);
void close_or_fail(int fd);
void resize(int fd, off_t pages);
void write_end_of_page(int fd, off_t page);
void write_word(int fd, uint64_t index, uint64_t value);
uint64_t read_word(int fd, uint64_t index);
uint64_t size_of(int fd);
struct view map_on(int host);
void unmap(struct view *view);

/* kinds.c. The last has no name. */
extern const struct kind KINDS[];
void make_files(const struct kind *kind);
void check_totals(const struct kind *kind, int host, uint64_t rounds);

/* noises.c. The last has no letter. */
extern const struct noise NOISES[];

/* children.c */
void start_worker(const struct kind *kind, int id);
void start_noise(const struct noise *noise, int host);
void end_early_on_interrupt(void);
bool all_make_progress(double seconds);
void stop_children(void);
