latchctl_sources = files(
  'doctor/doctor.c',
  'doctor/report.c',
  'doctor/scratch.c',
  'doctor/trials.c',
  'locks.c',
  'main.c',
  'options.c',
  'output.c',
  'service.c',
  'sessions.c',
  'status.c',
)
