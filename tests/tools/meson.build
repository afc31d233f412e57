# These are not under test, and a sanitizer would only slow them down.
executable('litmus', 'litmus.c', c_args: '-fno-sanitize=all', link_args: '-fno-sanitize=all')
shared_library('linger', 'linger.c', c_args: '-fno-sanitize=all', link_args: '-fno-sanitize=all')
