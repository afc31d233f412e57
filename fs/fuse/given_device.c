/* A mount that another program has made, and handed over as /dev/fd/N. */
