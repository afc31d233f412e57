project(
  'latchfs',
  'c',
  version: '0.2.0',
  meson_version: '>=0.61',
  default_options: ['c_std=gnu11', 'warning_level=2', 'werror=true', 'buildtype=debugoptimized', 'b_pie=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DLATCHFS_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wno-unused-parameter',
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
    '-Wwrite-strings',
    '-fcf-protection',
    '-fstack-clash-protection',
    '-fstack-protector-strong',
  ),
  language: 'c',
)
# Fortified calls need the optimiser, and would hide accesses from the sanitizers.
if get_option('optimization') not in ['0', 'plain'] and get_option('b_sanitize') == 'none'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', '-DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION', language: 'c')
endif
add_project_link_arguments(
  cc.get_supported_link_arguments('-Wl,-z,relro', '-Wl,-z,now', '-Wl,-z,noexecstack'),
  language: 'c',
)

cc.has_header('uthash.h', required: true)
top = include_directories('.')
# 7.80 brought curl_url_strerror().
curl = dependency('libcurl', version: '>=7.80')
# 3.13 brought fuse_session_custom_io() and expiring entries, but installed faulty headers.
fuse = dependency('fuse3', version: '>=3.14', include_type: 'system')
jansson = dependency('jansson')
microhttpd = dependency('libmicrohttpd')
sodium = dependency('libsodium')
threads = dependency('threads')

subdir('core')
subdir('support')
subdir('lockclient')
subdir('server')
subdir('fs')
subdir('man')
subdir('packaging')
if get_option('tests')
  subdir('tests/unit')
  subdir('tests/sim')
  subdir('tests/fuzz')
  subdir('tests/bench')
  subdir('tests/faultfs')
  subdir('tests/tools')
endif
