latchfs(8)

# NAME

latchfs - mount a shared directory with file locks that hold across hosts

# SYNOPSIS

*latchfs* _BACKING_ _MOUNTPOINT_ [*-fsv*] *-o* _OPTION_[,_OPTION_...]

*mount -t latchfs* _BACKING_ _MOUNTPOINT_ *-o* _OPTION_[,_OPTION_...]

*mount -o remount*[,_OPTION_...] _MOUNTPOINT_

*umount* _MOUNTPOINT_ | *fusermount3 -u* _MOUNTPOINT_

# DESCRIPTION

*latchfs* shows the directory _BACKING_, which several hosts share, at
_MOUNTPOINT_. Reads and writes go to the backing. *fcntl*(2) locks, their OFD
(open file description) form, and *flock*(2) locks go to the lock server,
*latchd*(8), so they exclude across hosts. Whoever takes a lock sees what was
written through any mount before the last conflicting lock was released.

A mount never falls back to local locks. While the server is away, a blocking
call waits and a non-blocking one fails with ENOLCK. A host that stays out of
touch for longer than the server's _lease_, 10 seconds by default, can lose its
locks to another. The programs that held them then get EIO.

*latchfs* returns once the mount works, and then logs to syslog. It needs no
privilege beyond *fusermount3*(1). The mount point may be the backing itself,
which keeps programs on this host from bypassing the mount. A dead mount that a
crashed daemon left on the mount point is cleared, unless programs have files open
there: they have lost their locks, and a new mount could not stop their writes.
Programs in containers count too.

_MOUNTPOINT_ may be /dev/fd/_N_: an inherited descriptor of /dev/fuse that another
program, such as a Kubernetes CSI driver, has just mounted. That mount must be
visible in the mount namespace of *latchfs*, which never unmounts it. It must have
*nosuid* and *nodev*, unless *allow_suid* or *allow_dev* is given, and whichever
of *ro*, *noexec*, *sync* and *default_permissions* is given. If it has
*allow_other*, give that too.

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

A duration may have a fraction, and may end in *s* or *ms*, as in *timeout=0.5* or
*timeout=500ms*. A bare number is in the unit shown below.

Options of other file systems, such as *uid*, *vers* and *nolock*, are refused.
They belong on the backing's own mount.

## Server

*server*=_HOST_[:_PORT_]
	The lock server. The default port is 7390, and an IPv6 address goes in
	brackets. It may also be an http or https URL, whose default port is 80 or 443.
	For a cluster, repeat the option with several members; any one that answers
	will do. Required unless *local*.

*local*
	Use no server: locks hold within this mount alone. Refused on a volume that
	has a server.

*keyfile*=_FILE_
	The secret key that the server has too, made by *latchctl keygen*. The file's
	mode must be 0600 or 0400. Its group may read it too if root owns it, it has no
	ACL, and the group is root's or one that *latchfs* was started in. A symbolic
	link is followed anew each time the file is read.

*cafile*=_FILE_
	The certificate authority of an https server. The default is the system's.
	With it, a bare _HOST_:_PORT_ means https. It is read for each new connection,
	so a replaced file needs no signal or remount.

*startwait*=_SECONDS_
	How long mounting waits for a server that is not up yet. The default is 0.

*connect*=*now*|*background*
	With *now*, the default, the mount fails if no server has answered within
	*startwait*. With *background* it goes ahead: files work, a blocking lock call
	waits for the server, and a non-blocking one fails with ENOLCK. Use it in
	/etc/fstab. The mount still fails if a server answers and refuses it, and a new
	volume cannot be made without a server.

*hostname*=_NAME_
	What *latchctl*(8) and the server's log call this host. The default is the
	host name.

## Volume

*volume*=_ID_
	Mount only this volume (see *VOLUMES*), and create none. So the empty
	directory under a backing that is not mounted yet is refused.
	*latchctl doctor* shows the id.

*keys*=*auto*|*inode*|*path*
	How a new volume identifies files to the server; see *VOLUMES*. This has
	nothing to do with *keyfile*. The default, *auto*, takes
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
	ENOLCK. An unlock or a close waits no longer than this for it. If a hung
	backing keeps a granted lock from reaching its caller for this long, the lock
	goes back to the server. The default is 5.

*maxwait*=_SECONDS_
	End a blocking call with ENOLCK after this long. The default, 0, is no limit.

*wait*=*wake*|*poll*
	With *wake*, the default, the server queues waiters and answers each as soon
	as the lock is its own. With *poll* they try again at intervals.

*backoff_min*=_MS_, *backoff_max*=_MS_
	With *wait=poll*, the interval starts at *backoff_min* and doubles up to
	*backoff_max*. A random delay of up to as much again is added. The defaults
	are 5 and 200 milliseconds.

*delegate*, *nodelegate*
	With *delegate*, the default, the mount answers lock calls itself while no
	other host wants the file. With *nodelegate* every call goes to the server.

*onlost*=*holder*|*mount*|*kill*
	What fails with EIO after a lock is lost, until its descriptors are closed.
	With *holder*, the default: those descriptors, and all changes by the
	processes that opened or locked them and by their descendants. So do their
	reads of the locked file, and of files named \*-wal. With *mount*: also every
	other change through the mount. *kill* is *holder*, and sends the holders
	SIGKILL too.

*coherent*=_GLOB_[:_GLOB_...]
	Names of files whose shared mappings, reads and writes are coherent between
	hosts, with or without locks. The default, \*-shm:\*.tdb, covers SQLite's WAL
	mode and TDB. A glob with a slash is matched against the path from the volume's
	root. An empty list turns this off. Give every host the same list.

*onehost*=_GLOB_[:_GLOB_...]
	Names of files that only one host at a time may lock, because their users
	share memory in a way that cannot cross hosts. To other hosts, any lock on
	such a file is a write lock on all of it.
	The default, \*-shm:lock.mdb:\*.mdb-lock, covers LMDB, and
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
	*noauto*, *user* and every *x-*\*, are accepted.

*remount*
	Change the options of a running mount. See *REMOUNTING*.

## Logging

*loglevel*=*error*|*warning*|*info*|*debug*
	How much to log. The default is *info*, which includes each call that takes
	over 5 seconds. *debug* adds each lock call and its result.

*syslog*
	Log to syslog in the foreground too.

# REMOUNTING

*mount -o remount*,_OPTION_... _MOUNTPOINT_ changes options while programs keep
running and keep their locks. Either all the named options change or none does,
and the others keep their values. With *-f*, it checks all and changes nothing.

Name only the mount point. Given the backing too, and no *-t latchfs*, *mount*(8)
does not run *latchfs*: it reports success, changes no latchfs option, and drops
*nosuid* and *nodev*. Without *mount*(8), as for a user's own mount, run
*latchfs* _BACKING_ _MOUNTPOINT_ *-o remount*,_OPTION_...

## What can change

*server*, *keyfile*, *cafile*
	The named servers replace the whole list. A file can be added or replaced, but
	not removed. A named key file is read again even if its name is the same.

*timeout*, *maxwait*, *backoff_min*, *backoff_max*, *write_delay*, *loglevel*
	A call that is already waiting keeps its *maxwait*.

*ro*, *rw*
	These need root. As on any file system, *ro* fails while a file is open for
	writing, and applies to bind mounts too.

*startwait*, *connect* and *unsafe_backing* are accepted and have no effect. Any
other option must keep its value, or the error names it. *mount*(8) does not pass
on *exec*, *suid*, *dev*, *async* or *atime*, so those are silently ignored.

## The check of servers and keys

Before it changes its servers, its key or its *cafile*, the mount tries the new
settings on each named server and each cluster member that it knows, for at most
2 seconds each. It refuses the remount if:

- a server refuses the key, has an untrusted certificate, or belongs to another
  lock service;
- a server that answers now would stop answering; or
- the present server answers and none of the named ones does. To prepare for a
  server's move, name both its old address and its new one.

A new key or *cafile* is also refused if no server accepts it and one of them
times out, since that one may only be slow. Otherwise, if no server answers, the
change is made unchecked, with a warning.

## With a line in /etc/fstab

*mount*(8) passes that line's options first, and then the typed ones. So:

- For a lasting change, edit the line and run *mount -o remount* _MOUNTPOINT_.
- A typed *server*= is added to the line's servers.
- Each remount puts back whatever the line names, and *rw* unless the line or the
  command says *ro*.
- An option that you delete from the line keeps its value.

To leave the line out, add *--options-source mtab*.

## Who may remount

Root may, and so may the user who mounted. Root in a container may not, if it has
fewer capabilities than the daemon. Nobody may from outside the daemon's pid
namespace, so remount a sidecar from inside it. A user's mount without
*allow_other* lets in nobody else, not even root. A dead mount cannot be
remounted, nor can one that release 0.1.0 started.

*ro* applies to the whole file system, with its bind mounts. On a bind mount that
is read-only already, it changes nothing.

The daemon opens the key file and *cafile* itself, so they must exist in its mount
namespace. A relative path starts at the caller's directory.

# VOLUMES

A _volume_ is a backing directory with a _marker_, the file .latchfs at its root.
Hosts share locks if they mount the same volume. *latchctl init* creates the
marker, or else the first mount does. It cannot be seen or changed through a
mount.

The marker holds the volume's id, how it identifies files, and the id of its lock
service. So every host agrees on these, and a mount that names the wrong server
is refused. A damaged marker, or one from a newer version, stops the mount and is
never replaced.

A volume identifies each file to the server by a _file id_, made from its inode
number or from its path. By inode, a lock follows its file through rename, link
and unlink. By path, hard links do not share locks, and renaming what another
host has locked fails with EBUSY.

To change a volume's kind of file id or its lock service, unmount it on every
host, remove the marker, and make the volume again. It gets a new id, so correct
*volume*= in each fstab.

A mount of a subdirectory finds the marker above it, within the same mounted file
system. Files in btrfs subvolumes and on file systems mounted below the backing
can be locked too. A volume inside another shares no locks with it. So *latchfs*
makes no volume in a directory where it notices one further down, and mounts an
inner volume only with *volume*=.

A mount checks its marker every 5 seconds, and is unhealthy without it. While
one misses its marker, its lock service lets no host make a new volume.
*latchctl init --restore* puts the marker back, and *latchctl init --copy* gives
a copy of a volume its own id.

# EXTENDED ATTRIBUTES

*system.latchfs.status*
	On any file or directory: the mount's state and counters, as JSON.

*system.latchfs.locks*
	On a regular file that the caller may open: its holders and waiters on every
	host, as JSON. *latchctl locks* prints it. It fails with EACCES for other
	callers, EISDIR on a directory, ENOLCK if no server answers within *timeout*,
	EBUSY if 8 such listings are running, and EOPNOTSUPP with *local*.

*system.latchfs.token*
	On a file that this host has locked: its _fencing token_, a decimal number
	below 2^63. It stays the same while the lock is held, and is higher after any
	later exclusive lock of the file, on any host. Pass it to a system that the
	lock guards, so that it can refuse an earlier holder; applications.md shows
	how. It fails with ENODATA if the file is not locked here, EIO if the caller
	has lost a lock, ENOLCK if no server answers within *timeout*, EOPNOTSUPP with
	*local* or a 0.1.0 server, and EOVERFLOW after 2^30 tokens with no restart of
	the server.

# MOUNT HELPER

*mount*(8) runs the program as *mount.latchfs* or *mount.fuse.latchfs*. Under
those names *-f* only checks the options and the key file, *-N* _NAMESPACE_
mounts in the mount namespace with that pid or path, and *-n* and *-t* _TYPE_
are ignored.

A backing on a file system that /etc/fstab lists is refused until that file
system is mounted.

# SIGNALS

*SIGHUP*
	Reread the key file. If it cannot be read, the old keys stay. Unlike a remount,
	this does not check that the server accepts the key.

*SIGTERM*, *SIGINT*
	Let writes that are in progress reach the backing, release every lock, and
	exit. The mount is removed only if no program holds a lock there. Otherwise it
	stays, dead, so that those programs cannot open files and write on; *umount*(8) clears
	it once they have ended. If the backing hangs for *timeout*, and at least 5
	seconds, the daemon exits with 32, and its locks pass on after a lease.

	After *umount -l*, no dead mount would be left to stop those programs. So the
	daemon keeps their locks, and exits only when they are done.

	With *onlost=kill*, it kills the holders first.

# THE WATCHDOG

*latchfs* starts *latchwatch*, which must be installed beside it. If *latchfs*
crashes or is killed, *latchwatch* makes calls on the mount fail rather than hang,
kills the holders with *onlost=kill*, and logs how to repair the mount. Run as
root, both are shielded from the OOM killer.

# EXIT STATUS

*0*
	The mount works or, in the foreground, has ended cleanly.

*1*
	A flag or an option is wrong, or cannot change in a remount.

*2*
	A system error, such as a failure to fork.

*32*
	The mount or remount failed, or the mount ended with its backing hung. One line
	on standard error gives the cause and the cure.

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

Mount over the backing itself, and use a cluster:

```
latchfs /srv/shared /srv/shared -o keyfile=/etc/latchfs/key \\
    -o server=alpha:7390,server=beta:7390,server=gamma:7390
```

Read a mount's state and counters, as JSON:

```
getfattr --only-values -n system.latchfs.status /mnt/shared
```

# LIMITS

limits.md in the manual lists them all. The one most often met is that a lock on
a directory holds on one host only. Lock a file in it instead.

# SEE ALSO

*latchd*(8), *latchctl*(8), *mount*(8), *fstab*(5), *fusermount3*(1)

The manual, in /usr/share/doc/latchfs-common or the source's docs directory:
glossary.md, install.md, backings.md, containers.md, troubleshooting.md and
limits.md.
