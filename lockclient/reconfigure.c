/* Changes a running client's settings. */
