/* Which processes have files of this mount open, in any mount namespace. */
