prefix = get_option('prefix')
bindir = prefix / get_option('bindir')

# mount(8) looks in /sbin alone, which is /usr/sbin. The links are relative, so the installed tree can move.
helper_dirs = [prefix / get_option('sbindir')]
if prefix == '/usr/local' and '/usr/sbin' not in helper_dirs
  helper_dirs += '/usr/sbin'
endif
foreach dir : helper_dirs
  relative = run_command('realpath', '-ms', '--relative-to', dir, bindir / 'latchfs', check: true)
  foreach helper : mount_helpers
    install_symlink(helper, pointing_to: relative.stdout().strip(), install_dir: dir)
  endforeach
endforeach

units = 'lib/systemd/system'
foreach unit : ['latchd.service', 'latchfs-metrics.service']
  configure_file(input: unit + '.in', output: unit, configuration: {'bindir': bindir}, install_dir: units)
endforeach
install_data('latchfs-metrics.timer', install_dir: units)
install_data('latchd.sysusers', rename: 'latchd.conf', install_dir: 'lib/sysusers.d')

completions = get_option('datadir') / 'bash-completion/completions'
install_data('completion.bash', rename: 'latchctl', install_dir: completions)
foreach program : ['latchd', 'latchfs']
  install_symlink(program, pointing_to: 'latchctl', install_dir: completions)
endforeach

install_data('latchd.rules.yml', 'latchfs.rules.yml', install_dir: get_option('datadir') / 'latchfs')
