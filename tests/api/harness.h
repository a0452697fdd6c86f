/* The one header that a file of cases includes. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>

#include "harness/case.h"
#include "harness/check.h"
#include "harness/device.h"
#include "harness/expect.h"
#include "harness/fixture.h"
#include "harness/peer.h"
#include "harness/releases.h"
#include "harness/rig.h"
