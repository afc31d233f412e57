# Each line builds test_NAME.c with cmocka: 'NAME': [extra sources, dependencies]. Keep the lines sorted.
# Listing `allocation_faults` as a dependency lets a test fail allocations; see tests/unit/allocation.h.
cmocka = dependency('cmocka')

wrapped = []
foreach function : ['calloc', 'free', 'malloc', 'realloc', 'strdup', 'strndup']
  wrapped += '-Wl,--wrap=' + function
endforeach
allocation_faults = declare_dependency(sources: files('allocation.c'), link_args: wrapped, include_directories: top)

# The protocol logic, with a call that test_cost counts at the start of each basic block.
counted = declare_dependency(
  link_with: static_library(
    'counted',
    table_sources,
    authority_sources,
    session_sources,
    c_args: '-fsanitize-coverage=trace-pc',
    include_directories: top,
  ),
  include_directories: top,
)

unit_tests = {
  'authority': [['authority_rig.c', authority_sources], [core]],
  'backing': [[], [support]],
  'cluster_map': [[], [cluster]],
  'cluster_member': [authority_sources, [cluster]],
  'cost': [['authority_rig.c'], [counted]],
  'deadlock': [[], [core, allocation_faults]],
  'interval': [[], [core]],
  'key': [[], [core]],
  'keyring': [[], [support]],
  'log_queue': [[], [support]],
  'marker': [[], [support]],
  'mount_options': [[], [mount_options]],
  'questions': [['authority_rig.c', authority_sources], [core]],
  'queue': [[], [core, allocation_faults]],
  'session': [[session_sources], [core, allocation_faults]],
  'table': [[], [core, allocation_faults]],
  'text': [[], [core]],
  'transport': [[], [transport]],
  'wire': [[], [core, allocation_faults]],
}

foreach name, parts : unit_tests
  program = executable('test_' + name, 'test_@0@.c'.format(name), parts[0], dependencies: [cmocka, parts[1]])
  test(name, program, suite: 'unit', timeout: 300)
endforeach
