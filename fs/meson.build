libfuse = declare_dependency(compile_args: '-DFUSE_USE_VERSION=312', dependencies: fuse)

# The layers that know nothing of the whole mount, which unit tests link too.
layer_sources = files(
  'backing/9p.c',
  'backing/attributes.c',
  'backing/cifs.c',
  'backing/credentials.c',
  'backing/descriptor.c',
  'backing/file_handle.c',
  'backing/file_end.c',
  'backing/generic.c',
  'backing/local.c',
  'backing/nfs.c',
  'backing/policy.c',
  'backing/rights.c',
  'backing/root.c',
  'backing/sshfs.c',
  'backing/virtiofs.c',
  'backing/turns.c',
  'tree/handle.c',
  'tree/name.c',
  'tree/node.c',
  'tree/relocate.c',
  'tree/resolve.c',
  'tree/successor.c',
  'tree/walk.c',
  'cache/alias.c',
  'cache/cache.c',
  'cache/check.c',
  'cache/dentries.c',
  'cache/dirty.c',
  'cache/kernel.c',
  'cache/late_error.c',
  'cache/misplaced.c',
  'cache/notices.c',
  'cache/pages.c',
  'cache/refresh.c',
  'cache/size.c',
  'cache/stamp.c',
  'cache/uncached.c',
  'health/health.c',
  'health/probe.c',
  'health/reattach.c',
  'locks/calls.c',
  'locks/census.c',
  'locks/changes.c',
  'locks/fence.c',
  'locks/holders.c',
  'locks/key_rename.c',
  'locks/keys.c',
  'locks/kill_list.c',
  'locks/lifecycle.c',
  'locks/loss.c',
  'locks/marker.c',
  'locks/numbering.c',
  'locks/process.c',
  'locks/publish.c',
  'locks/request.c',
  'locks/status.c',
  'locks/verdict.c',
)
layers = static_library('layers', layer_sources, dependencies: [jansson, libfuse, support])

filesystem_sources = files(
  'ops/attributes.c',
  'ops/change.c',
  'ops/data.c',
  'ops/detour.c',
  'ops/dirsync.c',
  'ops/estale_retry.c',
  'ops/locking.c',
  'ops/lookup.c',
  'ops/namespace.c',
  'ops/open.c',
  'ops/readdir.c',
  'ops/rename.c',
  'ops/request.c',
  'ops/xattr.c',
  'fuse/connection.c',
  'fuse/ending.c',
  'fuse/init.c',
  'fuse/session.c',
  'fuse/stop.c',
  'fuse/translate.c',
  'fuse/unmount.c',
  'fuse/watchdog.c',
  'fuse/workers.c',
)

# The parser alone, for its unit test and the fuzzer.
mount_options = declare_dependency(
  link_with: static_library('mount_options', 'cli/options.c', dependencies: support),
  dependencies: support,
)

executable(
  'latchfs',
  files('cli/arguments.c', 'cli/daemonize.c', 'main.c', 'cli/preflight.c', 'cli/volume.c'),
  filesystem_sources,
  link_with: layers,
  dependencies: [jansson, libfuse, lockclient, mount_options],
  install: true,
)

executable('latchwatch', 'watchdog/main.c', link_with: layers, dependencies: support, install: true)

# For `mount -t latchfs`, and for the type that the kernel shows.
mount_helpers = ['mount.latchfs', 'mount.fuse.latchfs']
