latchctl_sources = files(
  'doctor.c',
  'doctor_report.c',
  'doctor_scratch.c',
  'doctor_trials.c',
  'locks.c',
  'main.c',
  'options.c',
  'output.c',
  'service.c',
  'sessions.c',
  'status.c',
)
