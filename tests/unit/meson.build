# Each line builds test_NAME.c with cmocka: 'NAME': [extra sources, dependencies]. Keep the lines sorted.
# Listing `allocation_faults` as a dependency lets a test fail allocations; see tests/unit/allocation.h.
cmocka = dependency('cmocka')

wrapped = []
foreach function : ['calloc', 'free', 'malloc', 'realloc', 'strdup', 'strndup']
  wrapped += '-Wl,--wrap=' + function
endforeach
allocation_faults = declare_dependency(sources: files('allocation.c'), link_args: wrapped, include_directories: top)

unit_tests = {
  'backing': [[], [support]],
  'cluster_map': [[], [cluster]],
  'deadlock': [[], [core, allocation_faults]],
  'interval': [[], [core]],
  'key': [[], [core]],
  'keyring': [[], [support]],
  'marker': [[], [support]],
  'mount_options': [[], [mount_options]],
  'queue': [[], [core, allocation_faults]],
  'table': [[], [core, allocation_faults]],
  'text': [[], [core]],
  'transport': [[], [transport]],
  'wire': [[], [core, allocation_faults]],
}

foreach name, parts : unit_tests
  program = executable('test_' + name, 'test_@0@.c'.format(name), parts[0], dependencies: [cmocka, parts[1]])
  test(name, program, suite: 'unit', timeout: 300)
endforeach
