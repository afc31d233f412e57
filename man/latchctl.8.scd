latchctl(8)

# NAME

latchctl - inspect and repair a latchfs lock service

# SYNOPSIS

*latchctl* [_OPTION_]... _COMMAND_ [_OPERAND_]...

# DESCRIPTION

*latchctl* talks to *latchd*(8). Given a _PATH_ inside a *latchfs*(8) mount, it
uses that mount's servers, key file and CA, unless options name others. Any
member of a cluster leads it to the rest.

Bytes that are not printable UTF-8 are shown as \\x_NN_. A table with no rows
prints nothing.

# COMMANDS

*status* [_PATH_]
	Print a one-line verdict, with the cause of any trouble and its cure. Then
	show each server, and the state and counters of the mount that _PATH_ is in.
	The mount is shown even if no server answers.

	It fails whenever a lock or a read would: if a server is away, does not
	grant or refuses the mount, if the backing is dead or hangs, and if the mount
	is dead or stopped. It also fails if the volume's marker is gone or changed,
	and if _PATH_ is in no latchfs mount.

	A server also fails while it cannot write its state, and if it has met only
	mounts of another service, as after lost state.

	It waits for a mount for *--timeout* plus two seconds, and as long again for
	the root if _PATH_ is below it.

	The verdict begins with "Healthy", "Not healthy" or "Cannot tell". The last
	means that nothing is known to be wrong, but *latchctl* has no key that the
	servers accept.

*locks* [_PATH_]
	List the holders and waiters of a file, of the files below a directory, or
	of the whole service. WAITS-FOR names one holder in a waiter's way, as
	host:pid(command). A path runs from the volume's root, and is the one that
	the file had when it was locked.

	It first recalls the delegations, so that the locks under them show. A host
	that does not answer has its files listed as _delegated_. A long list is
	fetched in pages, so locks that change meanwhile may be missed or repeated.

*sessions* [_PATH_]
	List the mounts that the service knows, and how long each has been silent.
	An _expired_ session keeps its locks until another host needs one.

*evict* _HOST_ [_PATH_]
	Revoke each session of _HOST_, or the one session with that id. Its holders
	are fenced and get EIO. Its locks pass on when its lease has run out, which
	is after the command returns. This is no ban: a mount that is still running
	starts a new session.

*drain*
	Make the cluster member named by *--server* hand its slots to the others and
	exit. Returns when it has. A single server, or the last member, refuses.

*init* _DIR_
	Make the backing directory _DIR_ a volume of the service that *--server*
	names, without mounting it. It first has the service's live mounts check
	their markers, and refuses if one finds its own gone or changed. That
	normally takes no time, and at most a lease. It also refuses a directory that
	is a volume, is inside one or holds one. If root may not write in _DIR_, as on
	an export with root_squash, it writes as the directory's owner. On a server
	with keys it needs the shared key. See also *--restore* and *--copy*.

	It refuses a backing whose caches would make data under a lock wrong, and
	names the option that cures it. See *--unsafe-backing*.

*keygen* _FILE_
	Write a new key, with mode 0600. It never overwrites a file.

*doctor* _DIR_ [_DIR_]
	Say whether a directory is fit to be a backing, and which of its mount
	options to change. Given two mounts of one volume, also test exclusion and
	freshness between them: of contents, of names, of a file that shrinks and of
	one that is replaced. Where names ignore case, it tests that two spellings
	share a lock. It works in a scratch directory, which it removes.

	Given a mount, it first makes the checks of *status*, and goes no further if
	they fail. It then compares the backing's marker with what the mount uses,
	and asks for *allow_other* on an sshfs below a mount that has it.

# OPTIONS

*--server* _HOST_:_PORT_
	A server of the service; 127.0.0.1:7390 by default. It may be a URL. If it is
	repeated, the first that answers is used.

*--key-file* _FILE_
	The shared key or the admin key. On a server with keys, *evict* and *drain*
	need the admin key, and the other commands take either.

*--ca-file* _FILE_
	The CA of an https server.

*--timeout* _SECONDS_
	How long to wait for each reply; 10 by default.

*--no-recall*
	Make *locks* leave delegations alone, and list them instead of the locks
	under them. Use it in a script that polls: a recall slows the mounts down
	for two seconds.

*--restore*
	Make *init* put back the marker that a mounted volume has lost. The mounts
	say what the marker was, and keep their locks. If they do not see the new
	marker, _DIR_ was the wrong directory, and the marker is taken away again. It
	never replaces a marker.

*--copy*
	Make *init* give _DIR_, a copy of a volume, its own id. It refuses if a host
	has that very directory mounted, or if a mount of the volume cannot say.

*--keys* *inode*|*path*
	The key scheme of the volume that *init* makes. By default a new volume gets
	what *keys=auto* would choose, and any other keeps its own.

*--local*
	Make *init* write a marker for *-o local*. No server or mount is asked.

*--unsafe-backing*
	Make *init* create a volume even on a backing whose caches would make data
	under a lock wrong. Each mount of it then warns, and it fails *doctor*.

*--volume* _ID_
	The volume that *init --restore* means. It is needed if several volumes miss
	their markers, or if no mount can report it. If the server cannot name a
	mount of the volume, *--keys* is needed too.

*--json*
	Print one JSON object. Later versions add fields, and keep those that
	monitoring.md lists. Errors still go to standard error, as text.

*-h*, *--help*
	Show the commands and options.

*-V*, *--version*
	Show the version.

# EXIT STATUS

*0*
	Done.

*1*
	The command failed, nothing matched _HOST_, or something is not healthy.

*2*
	Bad usage.

*3*
	A server is unreachable. What the others said is still printed.

*4*
	A key or certificate is missing or was refused.

# EXAMPLES

Find out why a job is stuck:

```
# latchctl locks /mnt/shared/jobs.db
HOST    PID  COMMAND  TYPE   MODE   RANGE  STATE      AGE  WAITS-FOR           PATH
node1  4121  backup   flock  write  0-EOF  held     2h01m  -                   /jobs.db
node2   877  report   flock  read   0-EOF  waiting  4m10s  node1:4121(backup)  /jobs.db
```

Take that host's locks away:

```
latchctl --key-file /etc/latchfs/admin.key evict node1 /mnt/shared
```

List the hosts that have waiters:

```
latchctl --json sessions /mnt/shared | jq -r '.sessions[] | select(.waiters > 0).host'
```

# SEE ALSO

*latchd*(8), *latchfs*(8), *lslocks*(8), and monitoring.md and backups.md in
the latchfs documentation.
