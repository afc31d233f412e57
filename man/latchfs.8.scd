latchfs(8)

# NAME

latchfs - mount a shared directory with file locks that hold across hosts

# SYNOPSIS

*latchfs* _BACKING_ _MOUNTPOINT_ [*-fsv*] *-o* _OPTION_[,_OPTION_...]

*mount -t latchfs* _BACKING_ _MOUNTPOINT_ *-o* _OPTION_[,_OPTION_...]

*umount* _MOUNTPOINT_ | *fusermount3 -u* _MOUNTPOINT_

# DESCRIPTION

*latchfs* shows the directory _BACKING_, which several hosts share, at
_MOUNTPOINT_. Reads and writes go to the backing. *fcntl*(2), OFD and *flock*(2)
locks go to the lock server, *latchd*(8), so they exclude across hosts. Whoever
takes a lock sees what was written through any mount before the last conflicting
lock was released.

A mount never falls back to local locks. While the server is away, a blocking
call waits and a non-blocking one fails with ENOLCK. A holder whose lock has
passed to another host gets EIO.

*latchfs* returns once the mount works, and then logs to syslog. It needs no
privilege beyond *fusermount3*(1). The mount point may be the backing itself,
which keeps programs on this host from bypassing the mount. A dead mount that a
crashed daemon left on the mount point is cleared, unless programs have files open
there: they have lost their locks, and a new mount could not fence them.

# FLAGS

*-o* _OPTION_[,_OPTION_...]
	Mount options. The flag may be repeated. For a comma in a value, put the
	value in double quotes, or a backslash before the comma.

*-f*, *--foreground*
	Stay in the foreground, and log to standard error.

*-s*, *--sloppy*
	Skip unknown mount options.

*-v*, *--verbose*
	Say which volume was mounted.

*-h*, *--help*
	Show the flags and options.

*-V*, *--version*
	Show the version.

# MOUNT OPTIONS

Seconds may have a fraction, as in *timeout=0.5*.

## Server

*server*=_HOST_:_PORT_
	The lock server, or its http or https URL. For a cluster, repeat the option
	with several members; any one that answers will do. Required unless *local*.

*local*
	Use no server: locks hold within this mount alone. Refused on a volume that
	has a server.

*keyfile*=_FILE_
	The key that the server has too, made by *latchctl keygen*. Other users must
	not be able to read it.

*cafile*=_FILE_
	The certificate authority of an https server. The default is the system's.
	With it, a bare _HOST_:_PORT_ means https. It is read for each new connection,
	so a replaced file needs no signal or remount.

*startwait*=_SECONDS_
	How long mounting waits for a server that is not up yet. The default is 0.

*connect*=*now*|*background*
	With *now*, the default, the mount fails if no server has answered by then.
	With *background* it goes ahead: files work, a blocking lock call waits for the
	server, and a non-blocking one fails with ENOLCK. Use it in /etc/fstab. A server
	that answers and refuses still fails the mount, and a new volume needs one.

*hostname*=_NAME_
	What *latchctl*(8) and the server's log call this host. The default is the
	host name.

## Volume

*volume*=_ID_
	Mount only this volume, and create none. So the empty directory under a
	backing that is not mounted yet is refused. *latchctl doctor* shows the id.

*keys*=*auto*|*inode*|*path*
	How a new volume identifies files; see *VOLUMES*. The default, *auto*, takes
	inode numbers on a local file system other than FAT and exFAT, and on NFS,
	CephFS, Lustre, GPFS, GFS2 and OCFS2. It takes paths elsewhere.

*unsafe_backing*
	Create a volume even on a backing whose caches would make data under a lock
	wrong. Without it that is refused, and the error names the cure.

*attr_timeout*=_SECONDS_
	How old a file's attributes may be, and how long a name that another host has
	removed may still show, outside a lock. The default is 1, and 0 is allowed.
	Taking a lock makes both fresh, whatever the value. But a lock may wait this
	long if a change to a directory hangs on the backing.

*write_delay*=_SECONDS_
	On NFS, how long small writes may be gathered before they are sent. The default
	is 0.5, and 0 sends each at once. Another change to any file, *fsync*(2), a
	close or an unlock sends them sooner.

*cache_files*=_COUNT_
	How many files the kernel may remember. Each takes about 1 KB in the
	daemon, and the default is 100000. Past that, the files that are not in use
	are forgotten, with their cached data. A mount that root does not run forgets
	only half of them at a time, and no directory.

## Locks

*timeout*=_SECONDS_
	How long a non-blocking call waits for an absent server before it fails with
	ENOLCK. An unlock or a close waits no longer than this for it. A granted lock
	is given back if the backing keeps it from its caller for this long. The
	default is 5.

*maxwait*=_SECONDS_
	End a blocking call with ENOLCK after this long. The default, 0, is no limit.

*wait*=*wake*|*poll*
	With *wake*, the default, the server queues waiters and answers each as soon
	as the lock is its own. With *poll* they try again at intervals.

*backoff_min*=_MS_, *backoff_max*=_MS_
	The interval between tries doubles from the first to the second, plus jitter
	of up to as much again. The defaults are 5 and 200 milliseconds.

*delegate*, *nodelegate*
	With *delegate*, the default, the mount answers lock calls itself while no
	other host wants the file. With *nodelegate* every call goes to the server.

*onlost*=*holder*|*mount*|*kill*
	What fails with EIO after a lock is lost, until its descriptors are closed.
	With *holder*, the default: those descriptors, and all changes by the
	processes that opened or locked them and by their descendants. With *mount*:
	every change through the mount. *kill* is *holder*, and sends the holders
	SIGKILL too.

*coherent*=_GLOB_[:_GLOB_...]
	Names of files whose shared mappings, reads and writes are coherent between
	hosts, with or without locks. The default, \*-shm:\*.tdb, covers SQLite's WAL
	mode and TDB. A glob with a slash is matched against the path from the volume's
	root. An empty list turns this off. Give every host the same list.

*onehost*=_GLOB_[:_GLOB_...]
	Names of files that only one host at a time may lock, because their users
	share memory in a way that cannot cross hosts. Other hosts see a write lock on
	the whole file. The default, \*-shm:lock.mdb:\*.mdb-lock, covers LMDB, and
	SQLite's WAL mode where it is not coherent. A list that you give wins over
	*coherent*. An empty one turns this off. Give every host the same list.

## Access

*allow_other*
	Let every user in, with the permissions that the backing gives that user.
	Without it, only the user who mounted gets in. Users other than root need
	*user_allow_other* in /etc/fuse.conf.

*allow_suid*, *allow_dev*
	Honour setuid and setgid bits, or device files. The default is *nosuid* and
	*nodev*. Plain *suid* and *dev* have no effect, because *mount*(8) drops them
	and *mount.fuse3*(8) adds them unasked.

*default_permissions*
	Have the kernel check file modes too, before the backing does.
	*allow_other* implies it.

*noatime*
	Reading a file or a directory leaves its access time alone. A mount that root
	does not run can ask this only for its user's files, and a file server keeps
	the times by its own options.

*dirsync*
	Sync a directory on the backing after each change to it. *sync* implies it.

*nosymfollow*
	Follow no symbolic link in the mount. It needs root, and Linux 5.14.

*context*=, *fscontext*=, *defcontext*=, *rootcontext*=
	As in *mount*(8). They are skipped on a host without SELinux.

*ro*, *noexec*, *sync*
	As in *mount*(8). Its other generic options, such as *\_netdev*, *nofail*,
	*noauto*, *user* and every *x-*\*, are accepted. There is no *remount*.

## Logging

*loglevel*=*error*|*warning*|*info*|*debug*
	How much to log. The default is *info*.

*syslog*
	Log to syslog in the foreground too.

# VOLUMES

*latchctl init*, or the first mount, makes a directory a volume by creating the
marker _.latchfs_ there. The marker holds the volume's id, its key scheme and the id of
its lock service, and cannot be seen or changed through a mount. So every host
agrees on these, and one that names the wrong server is refused. A mount of a
subdirectory finds the marker above it, within the same mounted file system. A
damaged marker, or one from a newer version, stops the mount and is never
replaced. A volume inside another shares no locks with it, so none is created
above one that is noticed, and an inner one is mounted only with *volume*=.

With inode keys a lock follows its file through rename, link and unlink. With
path keys, hard links do not share locks, and renaming what another host has
locked fails with EBUSY.

Files in btrfs subvolumes and on file systems mounted below the backing can be
locked too. NFS does not tell its clients which subvolume a file is in, so two
such files with one inode number block each other's locks between hosts. Path
keys keep them apart. With inode keys, a file system below the backing that would
need path keys gives ENOLCK; make it the backing of another mount.

To change a volume's keys or its lock service, unmount it on every host, remove
the marker, and mount it again.

A mount checks its marker every 5 seconds, and is unhealthy without it. While
one misses its marker, its lock service lets no host make a new volume.
*latchctl init --restore* puts the marker back, and *latchctl init --copy* gives
a copy of a volume its own id.

# MOUNT HELPER

*mount*(8) runs the program as *mount.latchfs* or *mount.fuse.latchfs*. Under
those names *-f* only checks the options and the key file, *-N* _NAMESPACE_
mounts in the mount namespace with that pid or path, and *-n* and *-t* _TYPE_
are ignored.

A backing on a file system that /etc/fstab lists is refused until that file
system is mounted.

# SIGNALS

*SIGHUP*
	Reread the key file. If it cannot be read, the old keys stay.

*SIGTERM*, *SIGINT*
	Let writes that are in progress reach the backing, release every lock, and
	exit. The mount is removed only if no program holds a lock there. Otherwise it
	stays, dead, so that those programs cannot write on by name; *umount*(8) clears
	it once they have ended. If the backing hangs for *timeout*, and at least 5
	seconds, the daemon exits with 32, and its locks pass on after a lease.

	After *umount -l*, nothing keeps those programs off the mount point. So the
	daemon keeps their locks, and exits only when they are done.

	With *onlost=kill*, it kills the holders first.

# THE WATCHDOG

*latchfs* starts *latchwatch*, from the directory that it is in itself. If the
daemon crashes or is killed, *latchwatch* makes the mount fail where it might hang,
kills the holders with *onlost=kill*, and logs how to repair the mount. Run as
root, both are shielded from the OOM killer.

# EXIT STATUS

*0*
	The mount works or, in the foreground, has ended cleanly.

*1*
	A flag or an option is wrong.

*2*
	A system error, such as a failure to fork.

*32*
	The mount failed, or ended with its backing hung. One line on standard error
	gives the cause and the cure.

# EXAMPLES

Try it on one host:

```
latchd --state-dir ~/latch-state &
latchfs ~/shared ~/mnt -o server=127.0.0.1:7390
```

In /etc/fstab, on one line, for a backing that is itself mounted at boot:

```
/srv/shared /mnt/shared latchfs server=alpha:7390,keyfile=/etc/latchfs/key,allow_other,connect=background,volume=ID,_netdev,nofail,x-systemd.requires-mounts-for=/srv/shared 0 0
```

Cover the backing, and use a cluster:

```
latchfs /srv/shared /srv/shared -o keyfile=/etc/latchfs/key \\
    -o server=alpha:7390,server=beta:7390,server=gamma:7390
```

Read a mount's state and counters, as JSON:

```
getfattr --only-values -n system.latchfs.status /mnt/shared
```

# LIMITS

- Locks on directories, and F_SETLEASE, never reach a FUSE daemon. They hold on
  one host only.
- Access that bypasses the mount is not excluded, and data is no fresher than
  the backing allows. *latchctl doctor* names the backing's options to change.
- A write that has passed the check for lost locks cannot be called back, and a
  child process that was reparented is not traced to its holder.
- Memory is shared between hosts only for the files that *coherent* names. A
  mapping of any other is written back in whole pages.
- FUSE does not tell OFD locks from POSIX ones, so an OFD waiter can get EDEADLK.
  It reports a last close late, so a try that races one waits for a moment.
  If *munmap*(2) was what ended the file's use, that try can be refused.
- With path keys, no deadlock is found through a file while its host has also
  locked, and keeps open, a removed one of the same name.
- F_GETLK names the lowest conflicting lock, with pid 0 if another host holds
  it. FUSE never lets it show -1 for an OFD lock, and makes F_OFD_GETLK show -1
  for every lock.
- Each file that is open through the mount takes a descriptor in the daemon, so
  the daemon's hard limit on open files bounds all processes together.
- When over 1,024 threads wait at once for the backing or for an absent server,
  further requests may queue. Waiting for a lock does not count.
- As on a local file system, a steady stream of readers can starve a writer.
- With path keys, a descriptor opened before another host's rename locks the old
  name, and shows the file as removed. On that host, it and the new name are as
  fresh as two hosts are to each other. So are two hard links.
- Appends with no lock stay whole wherever the backing's do, unless the
  descriptor got O_APPEND from *fcntl*(2) or, before Linux 6.6, is open for
  reading too. A write is also cut after 256 pages of the caller's memory, and
  each segment of a *writev*(2) counts for every page that it touches.
- A working directory survives another host's rename only with inode keys, in a
  mount that root runs, on a backing that has file handles, and not on a file
  system mounted below it. Otherwise it gives ESTALE until its new name is used.
  While the old name is cached, a call that the kernel does not start again,
  such as *fchdir*(2), can give ESTALE once.
- O_TMPFILE needs Linux 6.1 and inode keys, and the time of birth Linux 6.6.
  The backing must have them too.
- A host whose backing mount starts below a volume's root cannot see the marker,
  and makes a volume of its own. *volume*= turns that into an error.

# SEE ALSO

*latchd*(8), *latchctl*(8), *mount*(8), *fstab*(5), *fusermount3*(1)
