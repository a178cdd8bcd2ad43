"""Flow snapshots: finding, reading, checking, sharding and writing them."""
