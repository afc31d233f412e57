scdoc = find_program('scdoc', native: true)
pages = [
  'latchctl',
  'latchd',
  'latchfs',
]
foreach page : pages
  custom_target(
    input: page + '.8.scd',
    output: page + '.8',
    command: scdoc,
    feed: true,
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man8',
  )
endforeach
foreach helper : mount_helpers + ['latchwatch']
  install_symlink(helper + '.8', pointing_to: 'latchfs.8', install_dir: get_option('mandir') / 'man8')
endforeach
