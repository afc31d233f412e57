# It is not under test, and a sanitizer would only slow it down.
executable('litmus', 'litmus.c', c_args: '-fno-sanitize=all', link_args: '-fno-sanitize=all')
