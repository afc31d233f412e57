# Each line builds fuzz_NAME.c: 'NAME': [whether its input is JSON, extra sources, dependencies].
# With -Dfuzz=true they link with libFuzzer, for scripts/fuzz. Otherwise they replay corpus/NAME, as tests.
fuzz_targets = {
  'authority': [true, [], [authority]],
  'etcd': [true, [], [cluster]],
  'keyfile': [false, [], [support]],
  'marker': [true, [], [support]],
  'mount_options': [false, [], [mount_options, transport]],
  'mountinfo': [false, [], [support]],
  'reply': [true, [], [core]],
  'request': [true, [], [core]],
  'seal': [false, [], [support]],
  'server_options': [false, files('../../server/options.c'), [support]],
  'session': [true, [], [session]],
  'state': [true, [], [state_file]],
}

fuzz_common = static_library('fuzz', 'fuzz.c', 'mutate_json.c', dependencies: core)
foreach name, parts : fuzz_targets
  libfuzzer = ['-fsanitize=fuzzer'] + (parts[0] ? ['-uLLVMFuzzerCustomMutator'] : [])
  program = executable(
    'fuzz_' + name,
    'fuzz_@0@.c'.format(name),
    parts[1],
    get_option('fuzz') ? [] : 'replay.c',
    link_with: fuzz_common,
    link_args: get_option('fuzz') ? libfuzzer : [],
    dependencies: parts[2],
  )
  if not get_option('fuzz')
    test('corpus_' + name, program, args: meson.current_source_dir() / 'corpus' / name, suite: 'fuzz', timeout: 120)
  endif
endforeach
