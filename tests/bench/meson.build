executable('floorfs', 'floorfs.c', dependencies: libfuse)
executable('loadgen', 'loadgen.c', 'player.c', 'speaker.c', dependencies: transport)
executable('lockbench', 'lockbench.c', dependencies: [dependency('sqlite3'), threads])
executable('slowlink', 'slowlink.c', dependencies: threads)
