#pragma once

// Sixteen lanes of PCIe 5.
enum { FASTEST_LINK_MEGABYTES = 64000 };

// What the link to a GPU carries each second, in each direction; the fastest, if that is unknown.
int pcie_megabytes(const char *bus_id);
