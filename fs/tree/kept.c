#include "fs/tree/kept.h"

#include "core/container_of.h"
#include "core/timing.h"
#include "fs/backing/credentials.h"
#include "fs/tree/handle.h"
#include "fs/tree/name.h"
#include "fs/tree/walk.h"
#include "support/clock.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { SWEEP_MS = 500 };
#define THE_DAEMON ((uid_t)-1)

/* All: the tree's mutex. */
struct kept_directory {
	struct node *node; /* a reference */
	int fd;
	uid_t user;
	struct trust trust;
	TAILQ_ENTRY(kept_directory) entry;
	LIST_ENTRY(kept_directory) node_entry;
};

struct trust trust_begin(struct tree *tree)
{
	return (struct trust){ tree->refreshes, tree->setup.config->root->epoch, clock_now_ms() };
}

bool trust_holds(struct tree *tree, struct trust trust)
{
	struct trust now = trust_begin(tree);
	if (trust.refreshes != now.refreshes || trust.root_epoch != now.root_epoch)
		return false;
	return now.began_ms - trust.began_ms < tree->setup.config->attr_timeout_ms;
}

void trust_end_all(struct tree *tree)
{
	tree->refreshes++;
}

/* What is lent to a caller is for one file, and must not get it past a directory later. */
static bool may_keep_for(struct tree *tree, fuse_req_t request)
{
	return tree->setup.policy->keeps_directories && !caller_relies_on_loans(request);
}

static uid_t user_of(fuse_req_t request)
{
	return caller_is_foreign(request) ? fuse_req_ctx(request)->uid : THE_DAEMON;
}

/* This and the next need the mutex. */
static struct kept_directory *find(const struct node *directory, uid_t user)
{
	struct kept_directory *kept = LIST_FIRST(&directory->kept);
	while (kept && kept->user != user)
		kept = LIST_NEXT(kept, node_entry);
	return kept;
}

static void move_out(struct tree *tree, struct kept_directory *kept, struct kept_list *unwanted)
{
	TAILQ_REMOVE(&tree->kept.list, kept, entry);
	LIST_REMOVE(kept, node_entry);
	tree->kept.count--;
	TAILQ_INSERT_TAIL(unwanted, kept, entry);
}

/* Hold no lock: the last close on a backing that has been detached unmounts it. */
static void close_all(struct tree *tree, struct kept_list *unwanted)
{
	for (struct kept_directory *kept = TAILQ_FIRST(unwanted), *next; kept; kept = next) {
		next = TAILQ_NEXT(kept, entry);
		if (kept->fd >= 0)
			close(kept->fd);
		node_unref(tree, kept->node);
		free(kept);
	}
}

/* Needs the mutex. */
static void plan_sweep(struct tree *tree)
{
	if (!tree->kept.has_sweep && tree->kept.count > 0)
		tree->kept.has_sweep = pool_add_later(tree->setup.pool, &tree->kept.sweep, SWEEP_MS);
}

/* A descriptor keeps its file system from being unmounted, so none stays longer than it is of use. */
static void sweep(struct job *job)
{
	struct tree *tree = CONTAINER_OF(job, struct tree, kept.sweep);
	struct root_directory *root = backing_root_get(tree->setup.config->root);
	bool is_let_go = !root;
	root_directory_unref(root);

	struct kept_list unwanted = TAILQ_HEAD_INITIALIZER(unwanted);
	pthread_mutex_lock(&tree->mutex);
	for (struct kept_directory *kept = TAILQ_FIRST(&tree->kept.list), *next; kept; kept = next) {
		next = TAILQ_NEXT(kept, entry);
		if (is_let_go || !trust_holds(tree, kept->trust))
			move_out(tree, kept, &unwanted);
	}
	tree->kept.has_sweep = false;
	plan_sweep(tree);
	pthread_mutex_unlock(&tree->mutex);
	close_all(tree, &unwanted);
}

void kept_init(struct tree *tree)
{
	TAILQ_INIT(&tree->kept.list);
	tree->kept.limit = handles_spare_descriptors() / 4;
	tree->kept.sweep.run = sweep;
}

void kept_free(struct tree *tree)
{
	struct kept_list unwanted = TAILQ_HEAD_INITIALIZER(unwanted);
	while (tree->kept.count > 0)
		move_out(tree, TAILQ_FIRST(&tree->kept.list), &unwanted);
	close_all(tree, &unwanted);
}

/* Needs the mutex. */
static void insert(struct tree *tree, struct kept_directory *kept, struct kept_list *unwanted)
{
	struct kept_directory *earlier = find(kept->node, kept->user);
	if (earlier)
		move_out(tree, earlier, unwanted);
	TAILQ_INSERT_TAIL(&tree->kept.list, kept, entry);
	LIST_INSERT_HEAD(&kept->node->kept, kept, node_entry);
	tree->kept.count++;
	if (tree->kept.count > tree->kept.limit)
		move_out(tree, TAILQ_FIRST(&tree->kept.list), unwanted);
	plan_sweep(tree);
}

void kept_add(struct tree *tree, fuse_req_t request, struct node *directory, int fd, struct trust trust,
	      const struct walk *walk)
{
	assert(S_ISDIR(directory->type) && directory != tree->root);
	if (!may_keep_for(tree, request) || !trust_holds(tree, trust))
		return;
	struct kept_directory *kept = malloc(sizeof *kept);
	if (!kept)
		return;
	*kept = (struct kept_directory){
		.node = directory,
		.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0),
		.user = user_of(request),
		.trust = trust,
	};
	struct kept_list unwanted = TAILQ_HEAD_INITIALIZER(unwanted);
	pthread_mutex_lock(&tree->mutex);
	directory->references++;
	if (kept->fd < 0 || (walk && walk_is_overtaken(tree, walk)))
		TAILQ_INSERT_TAIL(&unwanted, kept, entry);
	else
		insert(tree, kept, &unwanted);
	pthread_mutex_unlock(&tree->mutex);
	close_all(tree, &unwanted);
}

bool kept_drop(struct tree *tree, struct node *directory)
{
	struct kept_list unwanted = TAILQ_HEAD_INITIALIZER(unwanted);
	pthread_mutex_lock(&tree->mutex);
	while (!LIST_EMPTY(&directory->kept))
		move_out(tree, LIST_FIRST(&directory->kept), &unwanted);
	pthread_mutex_unlock(&tree->mutex);
	bool was_kept = !TAILQ_EMPTY(&unwanted);
	close_all(tree, &unwanted);
	return was_kept;
}

/* This and the next need the mutex. A directory that is used moves to the end, so that a scan does not push it out. */
static struct kept_directory *find_nearest(struct tree *tree, struct node *node, uid_t user)
{
	for (; !LIST_EMPTY(&node->names); node = LIST_FIRST(&node->names)->parent) {
		struct kept_directory *kept = find(node, user);
		if (!kept || !trust_holds(tree, kept->trust))
			continue;
		TAILQ_REMOVE(&tree->kept.list, kept, entry);
		TAILQ_INSERT_TAIL(&tree->kept.list, kept, entry);
		return kept;
	}
	return NULL;
}

static int find_route(struct tree *tree, struct node *node, enum route_start nearest, uid_t user, struct route *route)
{
	if (!name_leads_to(tree, node))
		return -ENOENT;
	route->parent = name_of(node)->parent;
	route->parent->references++;
	struct kept_directory *kept = NULL;
	if (nearest != FROM_ROOT)
		kept = find_nearest(tree, nearest == FROM_KEPT_NODE ? node : route->parent, user);
	if (kept) {
		route->start_fd = fcntl(kept->fd, F_DUPFD_CLOEXEC, 0);
		if (route->start_fd < 0)
			return -errno;
	}
	route->path = name_path_from(kept ? kept->node : tree->root, node);
	return route->path ? 0 : -ENOMEM;
}

int kept_find_route(struct tree *tree, fuse_req_t request, struct node *node, enum route_start nearest,
		    struct route *ret_route)
{
	assert(node != tree->root);
	*ret_route = (struct route){ .start_fd = -1 };
	if (!may_keep_for(tree, request))
		nearest = FROM_ROOT;
	uid_t user = user_of(request);
	pthread_mutex_lock(&tree->mutex);
	int r = find_route(tree, node, nearest, user, ret_route);
	pthread_mutex_unlock(&tree->mutex);
	return r;
}

void route_done(struct tree *tree, struct route *route)
{
	if (route->start_fd >= 0)
		close(route->start_fd);
	free(route->path);
	node_unref(tree, route->parent);
}
