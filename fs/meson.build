filesystem_sources = files(
)
libfuse = declare_dependency(compile_args: '-DFUSE_USE_VERSION=312', dependencies: fuse)
filesystem = declare_dependency(
  link_with: static_library('filesystem', filesystem_sources, dependencies: [libfuse, lockclient]),
  dependencies: [libfuse, lockclient],
)
