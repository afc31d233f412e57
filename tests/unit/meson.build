# Each line builds test_NAME.c with cmocka: 'NAME': [extra sources, dependencies]. Keep the lines sorted.
# Listing `allocation_faults` as a dependency lets a test fail allocations; see tests/unit/allocation.h.
cmocka = dependency('cmocka')

wrapped = []
foreach function : ['__asprintf_chk', 'asprintf', 'calloc', 'free', 'malloc', 'realloc', 'reallocarray', 'strdup', 'strndup']
  wrapped += '-Wl,--wrap=' + function
endforeach
allocation_faults = declare_dependency(sources: files('allocation.c'), link_args: wrapped, include_directories: top)

# The protocol logic, with a call that test_cost counts at the start of each basic block.
counted = declare_dependency(
  link_with: static_library(
    'counted',
    table_sources,
    files('../../core/change_log.c'),
    authority_sources,
    session_sources,
    c_args: '-fsanitize-coverage=trace-pc',
    include_directories: top,
  ),
  include_directories: top,
)

# The layers of fs/, under a kernel and clocks that the test controls; see layers_rig.h.
layers_rig = declare_dependency(
  sources: files('layers_rig.c'),
  link_with: layers,
  link_args: ['-Wl,--wrap=clock_gettime', '-Wl,--wrap=pthread_cond_clockwait', '-Wl,--wrap=pthread_cond_wait'],
  dependencies: [allocation_faults, libfuse, support],
)

# What a verdict runs, counted like the protocol logic. It takes the place of the same files in `layers`.
counted_verdicts = declare_dependency(
  link_whole: static_library(
    'counted_verdicts',
    files('../../fs/locks/holders.c', '../../fs/locks/keys.c', '../../fs/locks/verdict.c'),
    c_args: '-fsanitize-coverage=trace-pc',
    dependencies: [libfuse, support],
  ),
)

# See fake_proc.h.
fake_proc = declare_dependency(sources: files('fake_proc.c'), link_args: '-Wl,--wrap=open64')

unit_tests = {
  'authority': [['authority_rig.c'], [authority]],
  'backing': [[], [support]],
  'change_log': [[], [core, allocation_faults]],
  'cluster_map': [[], [cluster]],
  'cluster_member': [[], [authority, cluster]],
  'cost': [['authority_rig.c'], [counted, allocation_faults]],
  'deadlock': [[], [core, allocation_faults]],
  'dentries': [[], [layers_rig]],
  'detour': [['../../fs/ops/detour.c'], [layers_rig]],
  'dirty': [[], [layers_rig]],
  'fold': [[], [core]],
  'gather': [[], [layers_rig]],
  'handle': [[], [layers_rig]],
  'interval': [[], [core]],
  'kept': [[], [layers_rig]],
  'kernel': [[], [layers_rig]],
  'key': [[], [core]],
  'keyring': [[], [support]],
  'listing': [[], [layers_rig]],
  'log_queue': [[], [support]],
  'marker': [[], [support]],
  'mount_options': [[], [mount_options]],
  'overtaken': [[], [layers_rig]],
  'packed': [['authority_rig.c'], [authority, allocation_faults]],
  'page_runs': [[], [layers_rig]],
  'pages': [[], [layers_rig]],
  'pool': [[], [support, allocation_faults]],
  'process': [[], [layers_rig, fake_proc]],
  'questions': [['authority_rig.c'], [authority]],
  'queue': [[], [core, allocation_faults]],
  'refresh': [[], [layers_rig]],
  'resolve': [[], [layers_rig]],
  'session': [['session_rig.c'], [session, allocation_faults]],
  'session_loss': [['session_rig.c'], [session]],
  'session_tokens': [['session_rig.c'], [session, allocation_faults]],
  'sharing': [[], [layers_rig]],
  'spellings': [['authority_rig.c'], [authority]],
  'table': [[], [core, allocation_faults]],
  'text': [[], [core]],
  'token_conflicts': [[], [core]],
  'token_recalls': [['authority_rig.c'], [authority, allocation_faults]],
  'transport': [[], [transport]],
  'tree': [[], [layers_rig]],
  'verdict': [[], [counted_verdicts, layers_rig, fake_proc]],
  'wal_commit': [[], [layers_rig]],
  'wal_guard': [[], [layers_rig]],
  'walk': [[], [layers_rig]],
  'wire': [[], [core, allocation_faults]],
  'write_backs': [['authority_rig.c'], [authority, allocation_faults]],
}

foreach name, parts : unit_tests
  program = executable('test_' + name, 'test_@0@.c'.format(name), parts[0], dependencies: [cmocka, parts[1]])
  test(name, program, suite: 'unit', timeout: 300)
endforeach
