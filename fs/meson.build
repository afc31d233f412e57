filesystem_sources = files(
  'ops/attributes.c',
  'backing/credentials.c',
  'cache/refresh.c',
  'ops/data.c',
  'cache/dirty.c',
  'ops/lookup.c',
  'locks/fence.c',
  'locks/keys.c',
  'fuse/session.c',
  'tree/handle.c',
  'fuse/init.c',
  'locks/holders.c',
  'locks/key_rename.c',
  'ops/readdir.c',
  'locks/calls.c',
  'locks/lifecycle.c',
  'locks/loss.c',
  'tree/name.c',
  'ops/namespace.c',
  'tree/node.c',
  'ops/open.c',
  'cache/pages.c',
  'locks/process.c',
  'cache/dentries.c',
  'locks/publish.c',
  'tree/resolve.c',
  'backing/policy.c',
  'ops/estale_retry.c',
  'locks/status.c',
  'fuse/watchdog.c',
  'fuse/workers.c',
  'ops/xattr.c',
)
libfuse = declare_dependency(compile_args: '-DFUSE_USE_VERSION=312', dependencies: fuse)
filesystem = declare_dependency(
  link_with: static_library('filesystem', filesystem_sources, dependencies: [jansson, libfuse, lockclient]),
  dependencies: [jansson, libfuse, lockclient],
)

# The parser alone, for its unit test and the fuzzer.
mount_options = declare_dependency(
  link_with: static_library('mount_options', 'cli/options.c', dependencies: support),
  dependencies: support,
)

executable(
  'latchfs',
  files('cli/arguments.c', 'cli/daemonize.c', 'main.c', 'cli/preflight.c', 'cli/volume.c'),
  dependencies: [filesystem, mount_options],
  install: true,
)

# For `mount -t latchfs`, and for the type that the kernel shows.
mount_helpers = ['mount.latchfs', 'mount.fuse.latchfs']
