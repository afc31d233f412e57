/* Tells a service manager how latchd is doing, by the protocol of sd_notify(3). */
#pragma once

/* Does nothing unless NOTIFY_SOCKET is set. */
void notify_manager(const char *message);
