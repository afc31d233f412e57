/* A server's address, as people type it. */
