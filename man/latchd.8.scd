latchd(8)

# NAME

latchd - the lock server for latchfs mounts

# SYNOPSIS

*latchd* [_OPTION_]...

# DESCRIPTION

*latchd* decides which host holds each file lock of the *latchfs*(8) mounts that
use it. It stays in the foreground. One server, or one cluster of them, is a
_service_. A service can have many _volumes_, which are shared directories. Each
volume belongs to the service that it was made with.

Each mount has a _session_ with the service, and keeps renewing its _lease_: the
time for which it keeps its locks if it falls silent.

Locks live in memory. Only the service's id and its list of sessions are
stored. After a restart the mounts report their locks again. *latchd* resumes
granting once all of them have, or after one lease. A restart loses no lock of a
mount that can reach the server.

*GET /healthz* answers 200 while it grants locks, and 503 otherwise.
*GET /metrics* serves Prometheus. Neither needs a key.

# OPTIONS

*--listen* _HOST_:_PORT_
	Where to listen; 127.0.0.1:7390 by default. Write an IPv6 address in
	brackets. Port 0 picks a free port, which the log names. An address beyond
	loopback needs *--key-file* or *--insecure*.

*--state-dir* _DIR_
	Where the service's state is kept; /var/lib/latchfs by default. An empty or
	missing directory starts a new service. See *STATE*. With *--etcd* there is
	no default, and a single server's state found here is imported.

*--lease* _SECONDS_
	How long a silent mount keeps its locks, from 0.5 to 3600; 10 by default.
	A shorter lease frees a dead host's locks sooner. It also lets a shorter
	pause cost a live host its locks. This and *--etcd-ttl* may end in *s* or *ms*.

*--adopt* _SERVICE_ID_
	Continue a service whose state is gone. The id is in each volume's .latchfs
	file, and in the error of a refused mount. *latchd* grants nothing for one
	lease, which must be at least as long as the lost server's. Make sure that
	the lost server is not running, and that this host's clock is right, as
	fencing tokens go on from the date. failures.md has the steps under systemd.

*--key-file* _FILE_
	Serve only mounts and commands that have a secret key in _FILE_, the _shared
	key_. *latchctl keygen* writes one. The file may hold several keys, one to a
	line. Other users must not be able to read it; see *keyfile* in *latchfs*(8).

*--admin-key-file* _FILE_
	The _admin key_, which *latchctl evict* and *latchctl drain* need. A server
	with *--key-file* refuses both commands without one. A key that is also in
	*--key-file* does not count.

*--tls-cert* _FILE_
	Serve https, with TLS 1.2 or later and this PEM certificate chain. TLS hides
	the traffic; it does not replace the key.

*--tls-key* _FILE_
	The certificate's private key, in PEM and not encrypted.

*--insecure*
	Listen beyond loopback with no key. Anyone who reaches the port can then
	block every host, or take its locks away.

*--max-connections* _N_
	How many connections to keep open; 65536 by default, or what the hard limit
	on open files allows. A mount uses two. See *CONNECTIONS*.

*--log-level* _LEVEL_
	*error*, *warning*, *info* (the default) or *debug*.

*--syslog*
	Log to syslog, with the facility daemon, instead of standard error. Neither
	can hold up the server: while the log is blocked, 256 lines wait and the
	rest are dropped and counted.

*--check*
	Test the configuration and exit: the options, the key files, the certificate,
	the listen address and the state directory. Each fault is reported on a line
	of its own. It changes nothing, so it is safe while the server runs. It does
	not contact etcd, or test whether the port is free.

	With no other option, it tests the systemd service's options in
	/etc/default/latchd and, if run by root, does so as the user latchd. With
	other options, it tests those, as the caller. It refuses a file in which
	*export* or a byte order mark hides *LATCHD_OPTIONS* from systemd.

*-h*, *--help*
	Show the options.

*-V*, *--version*
	Show the version.

# CLUSTER OPTIONS

The servers of a cluster are its _members_. They divide the files among them in
64 groups, the _slots_, and take over the slots of a member that fails. They keep
the service's state in etcd. Give each the same lease and keys.

*--etcd* _URL_[,_URL_...]
	The client URLs of one etcd cluster, which are tried in turn. A URL of another
	cluster is logged and not used. *latchd* waits for an etcd that is not up yet.

*--advertise* _HOST_:_PORT_
	Where mounts reach this member. It may be an https URL. Required with
	*--etcd*. No two members may share it. The member joins only once it has
	reached itself there; until then it logs why, and is not healthy. A loopback
	address is refused if another member has one that is not.

*--trust-advertise*
	Join without checking the *--advertise* address, as on a host that cannot
	reach its own public address. A mount that cannot reach a member loses its locks.

*--etcd-prefix* _PREFIX_
	Where in etcd the service lives; /latchfs by default. Services with different
	prefixes can share an etcd.

*--etcd-cacert* _FILE_
	The CA of etcd's certificate.

*--etcd-cert* _FILE_
	A client certificate for etcd. If etcd has users too, its gateway refuses a
	certificate with a common name.

*--etcd-key* _FILE_
	That certificate's private key.

*--etcd-user* _NAME_
	Log in to etcd as this user, who needs read and write permission on
	_PREFIX_/. Use https with it.

*--etcd-password-file* _FILE_
	The user's password, on one line; spaces around it are dropped. The file must
	be closed to other users, and is read again at each login.

*--etcd-ttl* _SECONDS_
	How long a silent member keeps its slots; 3 by default. etcd counts whole
	seconds, and by default at least 2.

# STATE

The state directory holds one file, _state_, which is replaced atomically. A
lock on the directory keeps a second *latchd* out. Keep it on a local disk.

A damaged file, or one from a newer *latchd*, stops the server and is left as it
is. Move a damaged one away and use *--adopt*. Do that too rather than restore a
backup: an old copy lacks the latest sessions, and *latchd* finds out only when
a mount that knows of a later restart reaches it.

While the directory cannot be written, mounts that have a session go on locking.
No new mount joins and no dead mount's locks pass on.

# CONNECTIONS

*latchd* favours the connections of mounts over all others. It knows that a
connection is a mount's once a lease has been renewed over it, and counts up to
16 for each session.

A mount's connection has 5 minutes for each request, and any other has 5 seconds.
When connections or memory run short, the oldest connection that is not a mount's
is dropped first.

Under overload, lease renewals and */healthz* are served first, and lock calls
wait their turn. limits.md lists the limits on requests, sessions, locks and
waiters.

# SIGNALS

*SIGHUP*
	Reread the key files and the certificate. What cannot be read stays as it
	was, and the log says why. Open connections stay open.

*SIGTERM*, *SIGINT*
	Stop. A cluster member first hands its slots to the others, for up to 5
	seconds or until a second signal.

# ENVIRONMENT

*NOTIFY_SOCKET*
	Where to report readiness, as in *sd_notify*(3). *latchd* is ready once it
	listens, even if it still waits for etcd or for mounts.

# EXIT STATUS

0 after a signal or a drain, 1 after a failure, and 2 for bad usage. With
*--check*, 0 means that no fault was found.

# EXAMPLES

Serve a network:

```
latchctl keygen /etc/latchfs/key
latchctl keygen /etc/latchfs/admin.key
latchd --listen 0.0.0.0:7390 --key-file /etc/latchfs/key \\
       --admin-key-file /etc/latchfs/admin.key
```

latchd.service runs as the user latchd, who must own the key files. It takes its
options from *LATCHD_OPTIONS* in /etc/default/latchd. After changing them, run:

```
latchd --check && systemctl restart latchd
```

Run one member of a cluster:

```
latchd --listen 0.0.0.0:7390 --advertise lock1:7390 \\
       --key-file /etc/latchfs/key \\
       --etcd http://etcd1:2379,http://etcd2:2379,http://etcd3:2379
```

# SEE ALSO

*latchctl*(8), *latchfs*(8)

The manual, in /usr/share/doc/latchfs-common or the source's docs directory:
glossary.md, security.md, monitoring.md, failures.md, cluster.md and limits.md.
