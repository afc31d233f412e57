latchctl(8)

# NAME

latchctl - inspect and repair a latchfs lock service

# SYNOPSIS

*latchctl* [_OPTION_]... _COMMAND_ [_OPERAND_]...

# DESCRIPTION

*latchctl* shows the locks and the health of *latchfs*(8) mounts and of their lock
server, *latchd*(8). It also makes keys and volumes. Those two pages explain the
terms.

Given a _PATH_ inside a mount, it uses that mount's servers, key file and
certificate authority, unless options name others. It tries every member of a
cluster that the mount knows. With no _PATH_ and no *--server*, *status*, *locks*,
*sessions* and *evict* use the first of these that exists:

. This host's latchfs mounts. Those that are dead or do not answer in 5 seconds
  are skipped with a warning by *locks* and *sessions*, and make *evict* ask for
  a _PATH_ or *--server*. Only root's mounts and the caller's own are used; name
  another user's by its _PATH_.
. This host's server, as *LATCHD_OPTIONS* in /etc/default/latchd sets it up. With
  TLS, its certificate must name the host in *--advertise*, or else the one in
  *--listen*, or else this host.
. 127.0.0.1:7390, with no key.

*evict* and *drain* use the admin key that /etc/default/latchd names, if there is
one. If the mounts belong to several lock services, *locks* and *sessions* list
them all, and *evict* needs a _PATH_ or *--server*.

Bytes that are not printable UTF-8 are shown as \\x_NN_. A table with no rows
prints nothing.

# COMMANDS

*status* [_PATH_]
	Say in one line whether all is well, with the cause of any trouble and its
	cure. Then show each server, the ids of the keys in the key file, and the
	state and counters of the mount that _PATH_ is in. The mount is shown even if
	no server answers.

	The line begins with "Healthy", "Not healthy" or "Cannot tell". The last
	means that nothing is known to be wrong, but *latchctl* has no key that the
	servers accept.

	It fails whenever a lock or a read would: if a server is away, does not
	grant or refuses the mount, if the backing is dead or hangs, and if the mount
	is dead or stopped. It also fails if the volume's marker is gone or changed,
	if _PATH_ is in no latchfs mount, if a server cannot write its state, and if
	a server has met only mounts of another service, as after lost state.

	With no _PATH_ it checks every mount of this host, and the first line is that
	of the worst. It then also fails if a latchfs line of /etc/fstab is not
	mounted, unless that has *noauto* or *x-systemd.automount*.

	It waits for a mount's answer for *--timeout* plus two seconds. If _PATH_ is
	below the mount's root, it can wait twice that.

*locks* [_PATH_]
	List the holders and waiters of a file, of the files below a directory, or
	of the whole service. No output means no locks.

	Any user who can open a file can list its locks, with no key: the mount asks
	the server. All other forms need the key, and so do *--server*, *--key-file*,
	*--ca-file*, *--no-recall* and a mount of release 0.1.0.

	WAITS-FOR names one holder in a waiter's way, as host:pid(command). If the
	process that took a lock has exited, the row shows the oldest one that
	inherited it. A host that has hung up or is past its lease is marked
	"(dead)", and its USER and COMMAND-LINE are "-". PATH runs from the volume's
	root, and is the one that the file had when it was locked. SERVICE and VOLUME
	appear only if the rows differ in them.

	A mount that is a file's only user grants its locks by itself, under a
	_delegation_. *locks* first recalls the delegations, so that those locks show.
	If a host does not answer, its files are listed as _delegated_. A long list is
	fetched in pages, so locks that change meanwhile may be missed or repeated.

*sessions* [_PATH_]
	List the mounts that the service knows: how long each has been silent, what
	it holds, its release, the id of the key that it uses, and its volume. An
	_expired_ session keeps its locks until another host needs one.

*metrics* [_PATH_]
	Print the state and counters of this host's mounts, or of _PATH_'s, in
	Prometheus's text format. A latchfs line of /etc/fstab that is not mounted
	shows as missing. It needs no key and no server, and exits with 0 even if
	mounts are in trouble. latchfs-metrics.timer runs it for node_exporter. It
	takes neither *--json* nor *--server*.

*evict* _HOST_ [_PATH_]
	End each session of _HOST_, or the one session with that id. Its holders lose
	their locks and get EIO. The locks pass on when its lease has run out, which
	is after the command returns. This is no ban: a mount that is still running
	starts a new session.

*drain*
	Make a cluster's member hand its slots to the others and exit, and return
	when it has. It is the member that *--server* names, or else this host's. A
	single server, or the last member, refuses.

*init* _DIR_
	Make the backing directory _DIR_ a volume of the service that *--server*
	names, without mounting it. It does not look for a server or a key by itself.
	It first has the service's live mounts check
	their markers, and refuses if one finds its own gone or changed. That
	normally takes no time, and at most a lease. It also refuses a directory that
	is a volume, is inside one or holds one. If root may not write in _DIR_, as on
	an export with root_squash, it writes as the directory's owner. On a server
	with keys it needs the shared key. See also *--restore* and *--copy*.

	It refuses a backing whose caches would make data under a lock wrong, and
	names the option that cures it. See *--unsafe-backing*.

*keygen* _FILE_
	Write a new key, with mode 0600. It never overwrites a file. It prints the
	key's id, which is the last 8 hex digits of its line and is not secret.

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

*--server* _HOST_[:_PORT_]
	A server of the service, or its URL. The default port is 7390. If the option
	is repeated, the first server that answers is used.
	One member of a cluster leads *latchctl* to the rest.

*--key-file* _FILE_
	The shared key or the admin key. On a server with keys, *evict* and *drain*
	need the admin key, and the other commands take either.

*--ca-file* _FILE_
	The certificate authority of an https server.

*--timeout* _SECONDS_
	How long to wait for each reply; 10 by default. It may end in *s* or *ms*.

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
	Whether the volume that *init* makes identifies files by inode number or by
	path; see VOLUMES in *latchfs*(8). By default a new volume gets what
	*keys=auto* would choose, and a restored or copied one keeps what it had.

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
	The command failed, nothing matched _HOST_, something is not healthy, or a list
	of locks was cut short.

*2*
	Bad usage.

*3*
	A server is unreachable. What the others said is still printed.

*4*
	A key or certificate is missing or was refused, or the caller may not open the
	file.

# EXAMPLES

Find out why a job is stuck:

```
$ latchctl locks /mnt/shared/job.lock
HOST    PID  USER  COMMAND  TYPE   MODE   RANGE  STATE      AGE  WAITS-FOR           PATH       COMMAND-LINE
alpha  4121  root  backup   flock  write  0-EOF  held     2h01m  -                   /job.lock  backup --full
beta    877  ann   flock    flock  write  0-EOF  waiting  4m10s  alpha:4121(backup)  /job.lock  flock job.lock sync
```

Take that host's locks away:

```
latchctl --key-file /etc/latchfs/admin.key evict alpha /mnt/shared
```

List the hosts that have waiters:

```
latchctl --json sessions /mnt/shared | jq -r '.sessions[] | select(.waiters > 0).host'
```

# SEE ALSO

*latchd*(8), *latchfs*(8)

The manual, in /usr/share/doc/latchfs-common or the source's docs directory:
glossary.md, troubleshooting.md, monitoring.md and backups.md.
