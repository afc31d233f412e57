filesystem_sources = files(
  'attributes.c',
  'caller.c',
  'coherence.c',
  'data.c',
  'dirty.c',
  'entry.c',
  'fence.c',
  'file_key.c',
  'filesystem.c',
  'handle.c',
  'handshake.c',
  'holder.c',
  'key_rename.c',
  'listing.c',
  'lock_calls.c',
  'locks.c',
  'loss.c',
  'name.c',
  'naming.c',
  'node.c',
  'open.c',
  'pages.c',
  'pool.c',
  'process.c',
  'promise.c',
  'publish.c',
  'reach.c',
  'recipe.c',
  'retry.c',
  'status.c',
  'undertaker.c',
  'workers.c',
  'xattr.c',
)
libfuse = declare_dependency(compile_args: '-DFUSE_USE_VERSION=312', dependencies: fuse)
filesystem = declare_dependency(
  link_with: static_library('filesystem', filesystem_sources, dependencies: [jansson, libfuse, lockclient]),
  dependencies: [jansson, libfuse, lockclient],
)

# The parser alone, for its unit test and the fuzzer.
mount_options = declare_dependency(
  link_with: static_library('mount_options', 'options.c', dependencies: support),
  dependencies: support,
)

executable(
  'latchfs',
  files('arguments.c', 'background.c', 'main.c', 'places.c', 'volume.c'),
  dependencies: [filesystem, mount_options],
  install: true,
)

# For `mount -t latchfs`, and for the type that the kernel shows.
mount_helpers = ['mount.latchfs', 'mount.fuse.latchfs']
