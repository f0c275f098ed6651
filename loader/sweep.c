// SPDX-License-Identifier: Apache-2.0
#include "loader/sweep.h"

#include "loader/lsm.h"
#include "loader/rows.h"

#include <bpf/bpf.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>

#define SWEEP_DELAY_SECONDS 1
#define EXPIRY_INTERVAL_SECONDS 15
/*
 * A connection that the proxy has not accepted by then never reached it. Short enough that one
 * sandbox's share of the listener cannot fill the map with such records.
 */
#define FLOW_LIFETIME_SECONDS 30
#define NANOSECONDS_PER_SECOND 1000000000ULL

struct sweeper {
	const struct pins *pins;
	struct lsm *lsm;
	/* A map of maps and a map to put in it; see wait_for_programs(). */
	int outer_map, inner_map;
	pthread_t thread;
	pthread_mutex_t lock; /* of the fields below */
	pthread_cond_t changed;
	uint32_t settled;
	bool wanted, stopping;
};

struct liveness {
	uint32_t settled;
	size_t count;
	uint32_t published[OSBPF_SANDBOXES_MAX];
};

static int compare_generations(const void *left, const void *right)
{
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

	return (a > b) - (a < b);
}

static bool generation_is_live(uint32_t generation, void *context)
{
	const struct liveness *live = context;

	return generation > live->settled || bsearch(&generation, live->published, live->count,
						     sizeof(generation), compare_generations);
}

static bool key_is_dead(const void *key, void *live)
{
	return !generation_is_live(*(const uint32_t *)key, live);
}

static bool prefix_is_dead(const void *key, void *live)
{
	return !generation_is_live(((const struct osbpf_prefix_key *)key)->generation, live);
}

/*
 * Writing to a map of maps waits out an RCU grace period. membarrier() would not on a host with
 * one CPU or with tickless ones.
 */
static int wait_for_programs(const struct sweeper *sweeper)
{
	uint32_t only = 0;

	return bpf_map_update_elem(sweeper->outer_map, &only, &sweeper->inner_map, BPF_ANY);
}

void sweeper_run(struct sweeper *sweeper)
{
	const int *maps = sweeper->pins->maps;
	struct liveness live = { 0 };

	/* In this order: a settled generation that is not published by now never will be. */
	pthread_mutex_lock(&sweeper->lock);
	live.settled = sweeper->settled;
	pthread_mutex_unlock(&sweeper->lock);
	for (size_t row = 0; row < OSBPF_SANDBOXES_MAX; row++) {
		uint32_t generation = __atomic_load_n(&sweeper->pins->sandboxes[row].generation,
						      __ATOMIC_ACQUIRE);

		if (generation)
			live.published[live.count++] = generation;
	}
	qsort(live.published, live.count, sizeof(*live.published), compare_generations);
	if (wait_for_programs(sweeper))
		return;

	rows_visit(maps[MAP_GRANTS], sizeof(struct osbpf_grant_key), key_is_dead, &live);
	rows_visit(maps[MAP_BINARIES], sizeof(struct osbpf_binaries_key), key_is_dead, &live);
	rows_visit(maps[MAP_AUTOMATA], sizeof(struct osbpf_page_key), key_is_dead, &live);
	rows_visit(maps[MAP_CLASSES], sizeof(struct osbpf_class_key), key_is_dead, &live);
	rows_visit(maps[MAP_PREFIXES], sizeof(struct osbpf_prefix_key), prefix_is_dead, &live);
	if (sweeper->lsm)
		lsm_sweep(sweeper->lsm, generation_is_live, &live);
}

static bool flow_is_stale(const void *key, void *context)
{
	const struct sweeper *sweeper = context;
	struct osbpf_flow flow;
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	return bpf_map_lookup_elem(sweeper->pins->maps[MAP_FLOWS], key, &flow) == 0 &&
	       flow.origin.time / NANOSECONDS_PER_SECOND + FLOW_LIFETIME_SECONDS <
		       (uint64_t)now.tv_sec;
}

static bool forget_if_gone(const void *key, void *context)
{
	const struct sweeper *sweeper = context;
	pid_t pid = *(const pid_t *)key;

	if (kill(pid, 0) < 0 && errno == ESRCH)
		pins_forget_process(sweeper->pins, pid);
	return false;
}

static void expire_records(struct sweeper *sweeper)
{
	const int *maps = sweeper->pins->maps;

	rows_visit(maps[MAP_FLOWS], sizeof(struct osbpf_flow_key), flow_is_stale, sweeper);
	rows_visit(maps[MAP_PROCESSES], sizeof(pid_t), forget_if_gone, sweeper);
}

static struct timespec seconds_from_now(int seconds)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	time.tv_sec += seconds;
	return time;
}

/* With the lock held. Returns true at the deadline, and false once `flag` or `stopping` is set. */
static bool wait_until(struct sweeper *sweeper, struct timespec deadline, const bool *flag)
{
	while (!*flag && !sweeper->stopping)
		if (pthread_cond_clockwait(&sweeper->changed, &sweeper->lock, CLOCK_MONOTONIC,
					   &deadline))
			return true;
	return false;
}

static void *sweeper_main(void *context)
{
	struct timespec expiry = seconds_from_now(EXPIRY_INTERVAL_SECONDS);
	struct sweeper *sweeper = context;

	pthread_mutex_lock(&sweeper->lock);
	for (;;) {
		bool wanted = !wait_until(sweeper, expiry, &sweeper->wanted);

		/* The delay gathers a burst of changes into one sweep. */
		if (!wait_until(sweeper, seconds_from_now(SWEEP_DELAY_SECONDS), &sweeper->stopping))
			break;
		sweeper->wanted &= !wanted;
		pthread_mutex_unlock(&sweeper->lock);
		if (wanted) {
			sweeper_run(sweeper);
			/* What the old policies and their names took; free() keeps most of it. */
			malloc_trim(0);
		}
		if (seconds_from_now(0).tv_sec >= expiry.tv_sec) {
			expire_records(sweeper);
			expiry = seconds_from_now(EXPIRY_INTERVAL_SECONDS);
		}
		pthread_mutex_lock(&sweeper->lock);
	}
	pthread_mutex_unlock(&sweeper->lock);
	return NULL;
}

void sweeper_settle(struct sweeper *sweeper)
{
	pthread_mutex_lock(&sweeper->lock);
	sweeper->settled = sweeper->pins->instance->last_generation;
	if (!sweeper->wanted)
		pthread_cond_signal(&sweeper->changed);
	sweeper->wanted = true;
	pthread_mutex_unlock(&sweeper->lock);
}

/* The thread takes no signals; those are for the event loop. */
static int start_thread(struct sweeper *sweeper)
{
	sigset_t all, previous;
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	err = pthread_create(&sweeper->thread, NULL, sweeper_main, sweeper);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	return -err;
}

int sweeper_start(const struct pins *pins, struct lsm *lsm, struct sweeper **ret_sweeper)
{
	const uint32_t word = sizeof(uint32_t);
	AUTO(close)
	int inner = bpf_map_create(BPF_MAP_TYPE_ARRAY, "osbpf_rcu_in", word, word, 1, NULL);
	LIBBPF_OPTS(bpf_map_create_opts, options, .inner_map_fd = inner);
	AUTO(close)
	int outer = inner < 0 ? inner
			      : bpf_map_create(BPF_MAP_TYPE_ARRAY_OF_MAPS, "osbpf_rcu_out", word,
					       word, 1, &options);
	AUTO(free) struct sweeper *sweeper = malloc(sizeof(*sweeper));
	int err;

	if (outer < 0)
		return outer;
	if (!sweeper)
		return -ENOMEM;
	*sweeper = (struct sweeper){
		.pins = pins,
		.lsm = lsm,
		.outer_map = outer,
		.inner_map = inner,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
	};
	err = start_thread(sweeper);
	if (err)
		return err;
	outer = inner = -1;
	*ret_sweeper = MOVE(sweeper);
	return 0;
}

void sweeper_stop(struct sweeper *sweeper)
{
	if (!sweeper)
		return;
	pthread_mutex_lock(&sweeper->lock);
	sweeper->stopping = true;
	pthread_cond_signal(&sweeper->changed);
	pthread_mutex_unlock(&sweeper->lock);
	pthread_join(sweeper->thread, NULL);
	close(sweeper->outer_map);
	close(sweeper->inner_map);
	free(sweeper);
}
